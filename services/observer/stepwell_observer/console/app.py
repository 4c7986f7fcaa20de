"""The console's routes, the headers of every response, and its error pages."""

import contextlib
import importlib
import pkgutil
from collections.abc import Awaitable, Callable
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
from stepwell_observer.console import login
from stepwell_observer.console.commands import use_deployment
from stepwell_observer.console.rendering import render, status_of
from stepwell_observer.console.urls import below_prefix
from stepwell_observer.console.visitor import current_visitor, forget_visitor, identify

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
Handler = Callable[[Request], Awaitable[Response]]


def gather_routes() -> dict[str, Handler]:
    """Return the `ROUTES` of every module of this package, each of which maps "METHOD /path" to a handler."""
    routes: dict[str, Handler] = {}
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        routes |= getattr(importlib.import_module(module.name), "ROUTES", {})
    return routes


def _for_visitor(route: str, handler: Handler) -> Handler:
    # An action identifies its visitor itself, so that a failure to do so keeps what was typed.
    if route in login.ROUTES or route.startswith("POST "):
        return handler

    async def identified(request: Request) -> Response:
        await identify(request)
        return await handler(request)

    return identified


def make_app(host: Host) -> ASGIApp:
    pages = [
        Route(route.split()[1], _for_visitor(route, handler), methods=route.split()[:1])
        for route, handler in gather_routes().items()
    ]
    app = Starlette(
        routes=[*pages, Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))],
        exception_handlers={
            Unauthenticated: login.ask,
            StepwellError: _explain,
            HTTPException: _explain,
            Exception: _explain,
        },
    )
    # Its redirect would leave out the prefix, and the scheme of a proxy.
    app.router.redirect_slashes = False
    app.state.scheduler = host.connect("scheduler")

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def add(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if inner["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        forget_visitor()
        use_deployment(host.settings)
        with below_prefix(scope, host.settings.http.console_prefix) as inner:
            await app(inner, receive, add)

    return with_headers


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and not current_visitor().role:
        # No route was found, so nobody has asked whose navigation to draw.
        with contextlib.suppress(StepwellError):
            await identify(request)
    match error:
        case StepwellError():
            status, cause = status_of(error), str(error)
        case HTTPException():
            status, cause = error.status_code, error.detail
        case _:
            status, cause = 500, ""
    return render(request, "error.html", status, code=status, cause=cause, reason=getattr(error, "reason", ""))
