"""What all requests share: the credential, the trace, and the form of an error."""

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
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.route_table import ROUTES, Handler, options_of

log = structlog.get_logger()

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

_OPEN = {"/ok": {"ok": True}, "/info": {"flags": {"assistants": False, "crons": True, "strict_resume": True}}}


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
    kind = options_of(handler)

    async def endpoint(request: Request) -> Response:
        headers, trace = request.headers, context.attach(propagate.extract(request.headers))
        try:
            # The SDKs fill x-api-key from LANGSMITH_API_KEY unasked, so the header that was set on purpose goes first.
            bearer = bearer_in(headers.get("authorization", "")) or headers.get("x-api-key", "")
            caller = request.scope.get(CALLER_KEY) or await api.host.access.identify(bearer)
            asked = HttpRequest(request, ClientCall(api, caller))
            return await handler(asked, await asked.options(kind))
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
