"""A request's way when the project has an app: through its middleware, to one of its routes or one of the API's."""

import functools
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwell._auth.principal import Principal
from stepwell.errors import StepwellError, Unauthenticated
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.concurrency.asgi import call_across
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.route_context import act_for
from stepwell_scheduler.http_api.body import SharedBody
from stepwell_scheduler.http_api.openapi import RESERVED_PATHS
from stepwell_scheduler.http_api.paths import escaped_path, part_of
from stepwell_scheduler.http_api.project_app import DISPATCH_KEY, ProjectApp
from stepwell_scheduler.http_api.request import refusal
from stepwell_scheduler.http_api.routes import ApiRoutes, or_refusal


@dataclass(frozen=True)
class CombinedRoutes:
    """The ASGI app of the project's routes and the API's together. It is called on the service loop."""

    api: ApiDependencies
    bridge: Bridge
    routes: ApiRoutes
    project: ProjectApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # `authenticate` may use both, and may run before the app has seen the request.
        scope = {**scope, "app": self.project.app, "state": dict(self.project.state)}
        if not self.project.has_middleware and self.is_the_apis(scope):
            # No code of the project is on its way, so none can hold it up.
            await self.routes(scope, receive, send)
        else:
            await _ProjectRequest(self, scope, receive, send).serve()

    def is_the_apis(self, scope: Scope) -> bool:
        if scope["type"] != "http":
            return False
        path = escaped_path(scope)
        if path in RESERVED_PATHS and self.routes.serves(scope):
            return True
        # The API also explains what it lacks among its own paths.
        is_known = self.routes.serves(scope) or part_of(path) not in (None, "meta")
        return is_known and self.project.parameters(scope) is None

    def protected_parameters(self, scope: Scope) -> dict[str, Any] | None:
        """Give the path's parameters, if the request needs a credential."""
        if self.is_the_apis(scope):
            return self.routes.protected_parameters(scope)
        return self.project.parameters(scope) or {} if self.api.host.settings.http.enable_custom_route_auth else None


class _ProjectRequest:
    """One request that enters the project's app."""

    def __init__(self, combined: CombinedRoutes, scope: Scope, receive: Receive, send: Send) -> None:
        self._combined = combined
        self._bridge = combined.bridge
        self._settings = combined.api.host.settings.http
        self._scope: Scope = {**scope, DISPATCH_KEY: self._dispatch}
        """The request as it arrived, and later as the middleware has left it."""
        is_http = scope["type"] == "http"
        self._body = SharedBody(scope, receive if is_http else _no_body, self._bridge)
        self._receive = self._body.receive if is_http else receive
        self._send = send
        self._is_cut_off = False
        self._has_ended = False

    async def serve(self) -> None:
        if self._settings.middleware_order == "auth_first" and (refused := await self._refusal()):
            await refused(self._scope, self._receive, self._send)
        else:
            await call_across(self._bridge.graph_loop, self._enter, self._scope, self._receive, self._answer)

    async def _enter(self, scope: Scope, receive: Receive, send: Send) -> None:
        act_for(scope, self._caller, self._combined.api.graphs.store, self._bridge)
        try:
            await self._combined.project.app(scope, receive, send)
        finally:
            self._has_ended = True

    async def _dispatch(self, own_routes: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        if self._combined.is_the_apis(scope):
            await self._pass_to_api(scope, receive, send)
        elif self._settings.enable_custom_route_auth and (refused := await self._bridge.call(self._refusal())):
            await refused(scope, receive, send)
        else:
            await self._pass_to_project(own_routes, scope, receive, send)

    async def _pass_to_api(self, scope: Scope, receive: Receive, send: Send) -> None:
        last: Message = {}

        async def note(message: Message) -> None:
            nonlocal last
            await send(last := message)

        await call_across(self._bridge.service_loop, self._combined.routes, scope, receive, note)
        self._is_cut_off = not _is_last(last)

    async def _pass_to_project(self, own_routes: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        has_started = False

        async def note(message: Message) -> None:
            nonlocal has_started
            has_started = True
            await send(message)

        try:
            await own_routes(scope, receive, note)
        except StepwellError as error:
            if has_started:
                raise
            await refusal(error)(scope, receive, send)

    async def _answer(self, message: Message) -> None:
        # Starlette's BaseHTTPMiddleware would finish a stream that the API has left unfinished, so that its client
        # rejoins it at another scheduler.
        await self._send({**message, "more_body": True} if self._is_cut_off and _is_last(message) else message)

    async def _refusal(self) -> Response | None:
        if (parameters := self._combined.protected_parameters(self._scope)) is None:
            return None
        authenticate = functools.partial(self._combined.routes.authenticate, self._scope, self._body, parameters)
        outcome = await or_refusal(authenticate, self._scope)
        return outcome if isinstance(outcome, Response) else None

    async def _caller(self) -> Principal:
        """An open route's caller is identified only when the route needs one."""
        # A task that the route has left behind may go on to work for other callers.
        if self._has_ended and self._combined.api.host.access.required:
            raise Unauthenticated("the request that this task began in has ended; use the response's background task")
        parameters = self._scope.get("path_params") or self._combined.protected_parameters(self._scope) or {}
        return await self._combined.routes.authenticate(self._scope, self._body, parameters)


def _is_last(message: Message) -> bool:
    return message.get("type") == "http.response.body" and not message.get("more_body")


async def _no_body() -> Message:
    return {"type": "http.request"}
