"""Finds a request's route in the API, and does what all requests share: the caller, the trace, and an error's form."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import structlog
from opentelemetry import context, propagate
from starlette.authentication import AuthCredentials
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from stepwell._auth.principal import Principal
from stepwell.errors import StepwellError
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.loopback import CALLER_KEY, ON_BEHALF_KEY, FindCaller
from stepwell_scheduler.engine.users import USER_KEY, as_configurable, identity_of
from stepwell_scheduler.http_api.body import SharedBody
from stepwell_scheduler.http_api.credentials import identify
from stepwell_scheduler.http_api.meta import DescribeProject, OpenPages, metrics
from stepwell_scheduler.http_api.paths import escaped_path, public_name, switch_that_removes
from stepwell_scheduler.http_api.raw_body import RawBody
from stepwell_scheduler.http_api.request import HttpRequest, refusal, reply
from stepwell_scheduler.http_api.route_table import ROUTES, Handler, options_of

log = structlog.get_logger()
T = TypeVar("T")


class _Route(NamedTuple):
    """One route that needs a credential."""

    pattern: re.Pattern[str]
    handler: Handler
    options: type[Options]


class ApiRoutes:
    """The ASGI app of the API's own routes, less those that the settings disable. It runs on the service loop."""

    def __init__(self, api: ApiDependencies, bridge: Bridge, describe_project: DescribeProject | None) -> None:
        self._api = api
        self._bridge = bridge
        self._settings = api.host.settings.http
        served = {
            route: handler
            for route, handler in (ROUTES | {"GET /metrics": metrics}).items()
            if not switch_that_removes(route.split()[1], self._settings)
        }
        self._open_pages = OpenPages(api.host.settings, served, describe_project).by_path()
        self._routes: dict[str, list[_Route]] = {}
        for route, handler in served.items():
            method, path = route.split()
            self._routes.setdefault(method, []).append(_Route(compile_path(path)[0], handler, options_of(handler)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = self._find(scope)
        refuse = found[0].options.refusal if found and issubclass(found[0].options, RawBody) else refusal
        trace = context.attach(propagate.extract(Request(scope).headers))
        try:
            response = await or_refusal(lambda: self._answer(scope, receive, found), scope, refuse)
        finally:
            context.detach(trace)
        await response(scope, receive, send)

    def serves(self, scope: Scope) -> bool:
        return bool(self._open_page(scope) or self._find(scope))

    def protected_parameters(self, scope: Scope) -> dict[str, str] | None:
        """Give the path's parameters, by their public names, if the request is for a route that needs a credential."""
        found = self._find(scope)
        return found and _public(found[1])

    async def authenticate(self, scope: Scope, body: SharedBody, parameters: dict[str, Any]) -> Principal:
        """Identify a request's caller, unless that is known, and show it in the scope as Starlette's `user`."""
        caller: Principal = scope.get(CALLER_KEY) or await self._identify(scope, body, parameters)
        if self._settings.app:
            user = as_configurable(identity_of(caller))[USER_KEY]
            scope.update({CALLER_KEY: caller}, user=user, auth=AuthCredentials(user.permissions if user else []))
        return caller

    async def _identify(self, scope: Scope, body: SharedBody, parameters: dict[str, Any]) -> Principal:
        on_behalf: FindCaller | None = scope.get(ON_BEHALF_KEY)
        if on_behalf:
            return await on_behalf()
        # A WebSocket opens with a GET.
        opening = {"method": "GET", **scope, "type": "http", "path_params": parameters}
        return await identify(self._api, Request(opening, body.whole))

    async def _answer(self, scope: Scope, receive: Receive, found: tuple[_Route, dict[str, str]] | None) -> Response:
        if page := self._open_page(scope):
            return await page()
        if not found:
            return self._unserved(scope)
        (route, path), body = found, SharedBody(scope, receive, self._bridge)
        caller = await self.authenticate(scope, body, _public(path))
        request = Request(scope, body.whole)
        client = ClientCall(self._api, caller, lambda: self._identify(scope, body, _public(path)))
        asked = HttpRequest(request, path, client)
        if issubclass(route.options, RawBody):
            return await route.handler(asked, route.options.of(request))
        return await route.handler(asked, await asked.options(route.options))

    def _open_page(self, scope: Scope) -> Callable[[], Awaitable[Response]] | None:
        return self._open_pages.get(escaped_path(scope)) if _method(scope) == "GET" else None

    def _find(self, scope: Scope) -> tuple[_Route, dict[str, str]] | None:
        # Clients of MCP and A2A may end the address with a slash.
        path = re.sub(r"\A(/mcp|/a2a/[^/]+)/\Z", r"\1", escaped_path(scope))
        for route in self._routes.get(_method(scope), ()):
            if match := route.pattern.match(path):
                return route, {name: unquote(value) for name, value in match.groupdict().items()}
        return None

    def _unserved(self, scope: Scope) -> Response:
        """Answer with 404 and not 501, which the JavaScript SDK would try again."""
        path = escaped_path(scope)
        asked = f"{scope['method']} {path:.200}"
        if switch := switch_that_removes(path, self._settings):
            return reply({"detail": f"http.{switch} has removed {asked}", "code": "DISABLED"}, 404)
        detail = f"Stepwell does not support {asked}; docs/reference/http.md lists what it does"
        return reply({"detail": detail, "code": "UNSUPPORTED"}, 404)


async def or_refusal(
    work: Callable[[], Awaitable[T]], scope: Scope, refuse: Callable[[StepwellError], Response] = refusal
) -> T | Response:
    """Give the work's result, or else the response that reports its failure."""
    try:
        return await work()
    except StepwellError as error:
        return refuse(error)
    except ClientDisconnect:
        return Response(status_code=400)
    except Exception as error:
        log.exception("a request failed", method=scope.get("method"), path=scope["path"][:200])
        return refuse(StepwellError(f"the request failed with {type(error).__name__}; see the log"))


def _method(scope: Scope) -> str:
    method: str = scope.get("method", "")
    return "GET" if method == "HEAD" else method


def _public(parameters: dict[str, str]) -> dict[str, str]:
    return {public_name(name): value for name, value in parameters.items()}
