"""The console's routes, the headers of every response, and its error pages."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwell._serving.host import Host
from stepwell.errors import StepwellError, Unauthenticated
from stepwell_observer.console import inbox, login, ring, runs, sessions, tools, traces, usage
from stepwell_observer.console.rendering import render, status_of

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # Under no-referrer, a browser would send the console's own forms with the Origin "null".
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def make_app(host: Host) -> ASGIApp:
    app = Starlette(
        routes=[
            Route("/", runs.show_list),
            Route("/find", runs.find),
            Route("/runs/{run}", traces.show_run),
            Route("/runs/{run}/step", traces.show_step),
            Route("/runs/{run}/step.json", traces.export_step),
            Route("/sessions", sessions.show_list),
            # A session's id goes in the query, since browsers rewrite a path that holds "." or "..".
            Route("/session", sessions.show_session),
            Route("/session.json", sessions.export_state),
            Route("/inbox", inbox.show),
            Route("/inbox", inbox.answer, methods=["POST"]),
            Route("/tools", tools.show),
            Route("/usage", usage.show),
            Route("/ring", ring.show),
            Route("/login", login.show),
            Route("/login", login.log_in, methods=["POST"]),
            Route("/logout", login.log_out, methods=["POST"]),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        exception_handlers={
            Unauthenticated: login.ask,
            StepwellError: _explain,
            HTTPException: _explain,
            Exception: _explain,
        },
    )
    app.state.scheduler = host.connect("scheduler")

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def add(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        await app(scope, receive, add)

    return with_headers


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case StepwellError():
            status, cause = status_of(error), str(error)
        case HTTPException():
            status, cause = error.status_code, error.detail
        case _:
            status, cause = 500, ""
    return render(request, "error.html", status, code=status, cause=cause, reason=getattr(error, "reason", ""))
