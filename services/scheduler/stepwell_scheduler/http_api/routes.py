"""The routes, and what all requests share: the credential, the trace, and the form of an error."""

import math
from collections.abc import Awaitable, Callable

import structlog
from grpc import StatusCode
from opentelemetry import context, propagate
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell._auth.access import bearer_in
from stepwell.errors import InputTooLarge, StepwellError
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.engine.loopback import CALLER_KEY
from stepwell_scheduler.http_api import assistants, runs, search, states, store, threads
from stepwell_scheduler.http_api.request import HttpRequest, reply

log = structlog.get_logger()

Handler = Callable[[HttpRequest], Awaitable[Response]]

_STATUSES = {
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.FAILED_PRECONDITION: 409,
    StatusCode.ABORTED: 409,
    StatusCode.INVALID_ARGUMENT: 422,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
}

ROUTES: dict[str, Handler] = {
    "POST /assistants/search": assistants.search,
    "POST /assistants/count": assistants.count,
    "GET /assistants/{agent}": assistants.get,
    "GET /assistants/{agent}/graph": assistants.draw,
    "GET /assistants/{agent}/schemas": assistants.schemas,
    "GET /assistants/{agent}/subgraphs": assistants.subgraphs,
    "GET /assistants/{agent}/subgraphs/{namespace}": assistants.subgraphs,
    "POST /threads": threads.create,
    "POST /threads/search": search.search,
    "POST /threads/count": search.count,
    "GET /threads/{thread}": threads.get,
    "PATCH /threads/{thread}": threads.patch,
    "DELETE /threads/{thread}": threads.delete,
    "POST /threads/{thread}/copy": threads.copy,
    "GET /threads/{thread}/state": states.get,
    "GET /threads/{thread}/state/{checkpoint}": states.get,
    "POST /threads/{thread}/state/checkpoint": states.get,
    "POST /threads/{thread}/state": states.update,
    "GET /threads/{thread}/history": states.history,
    "POST /threads/{thread}/history": states.history,
    "GET /threads/{thread}/runs": runs.list_runs,
    "POST /threads/{thread}/runs": runs.create,
    "POST /threads/{thread}/runs/stream": runs.stream,
    "POST /threads/{thread}/runs/wait": runs.wait,
    "GET /threads/{thread}/runs/{run}": runs.get,
    "GET /threads/{thread}/runs/{run}/stream": runs.join_stream,
    "GET /threads/{thread}/runs/{run}/join": runs.join,
    "POST /threads/{thread}/runs/{run}/cancel": runs.cancel,
    "POST /runs": runs.create,
    "POST /runs/stream": runs.stream,
    "POST /runs/wait": runs.wait,
    "GET /runs/{run}/stream": runs.join_stream,
    "PUT /store/items": store.put,
    "GET /store/items": store.get,
    "DELETE /store/items": store.delete,
    "POST /store/items/search": store.search,
    "POST /store/namespaces": store.namespaces,
}
_OPEN = {"/ok": {"ok": True}, "/info": {"flags": {"assistants": False, "crons": False, "strict_resume": True}}}


def make_app(api: ApiDependencies) -> ASGIApp:
    routes = [Route(path, reply(answer), methods=["GET"]) for path, answer in _OPEN.items()]
    for route, handler in ROUTES.items():
        method, path = route.split()
        routes.append(Route(path, _endpoint(api, handler), methods=[method]))
    routes.append(Route("/{rest:path}", _unserved, methods=["GET", "POST", "PUT", "PATCH", "DELETE"]))
    router = Router(routes, redirect_slashes=False)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # Still escaped, since a thread's id may hold a slash.
        await router({**scope, "path": scope["raw_path"].decode()}, receive, send)

    return app


def _endpoint(api: ApiDependencies, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        headers, trace = request.headers, context.attach(propagate.extract(request.headers))
        try:
            # The SDKs fill x-api-key from LANGSMITH_API_KEY unasked, so the header that was set on purpose goes first.
            bearer = bearer_in(headers.get("authorization", "")) or headers.get("x-api-key", "")
            caller = request.scope.get(CALLER_KEY) or await api.host.access.identify(bearer)
            return await handler(HttpRequest(request, ClientCall(api, caller)))
        except StepwellError as error:
            return _refusal(error)
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:
            log.exception("a request failed", handler=f"{handler.__module__}.{handler.__name__}")
            return _refusal(StepwellError(f"the request failed with {type(error).__name__}; see the log"))
        finally:
            context.detach(trace)

    return endpoint


def _refusal(error: StepwellError) -> Response:
    status = 413 if isinstance(error, InputTooLarge) else _STATUSES.get(error.code, 500)
    headers = {"Retry-After": str(math.ceil(wait))} if (wait := getattr(error, "retry_after", 0)) else None
    # Clients of LangGraph's server look for these words.
    detail = f"not found: {error}" if status == 404 else str(error)
    return reply({"detail": detail, "code": error.reason}, status, headers)


async def _unserved(request: Request) -> Response:
    """Answer with 404 and not 501, which the JavaScript SDK would try again."""
    asked = f"{request.method} {request.scope['path']:.200}"
    detail = f"Stepwell does not support {asked}; docs/reference/http.md lists what it does"
    return reply({"detail": detail, "code": "UNSUPPORTED"}, 404)
