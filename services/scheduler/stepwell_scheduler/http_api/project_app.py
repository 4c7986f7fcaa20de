"""The project's own Starlette or FastAPI app, `http.app`. All of its code runs on the graph loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import structlog
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell._config import Settings
from stepwell.errors import ConfigError
from stepwell_scheduler.concurrency.blocking import shared_future
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.http_api.openapi import describe_app
from stepwell_scheduler.imports import import_object

log = structlog.get_logger()

DISPATCH_KEY = "stepwell.dispatch"
"""Where a scope holds what to do with a request once it has passed the project's middleware."""
Dispatch = Callable[[ASGIApp, Scope, Receive, Send], Awaitable[None]]
"""Takes the project's routes with their exception handlers, and the request."""

_SHUTDOWN_SECONDS = 10.0


class ProjectApp:
    """The app, with a way out to the API between its middleware and its routes."""

    def __init__(self, app: Starlette) -> None:
        self.app = app
        self.state: dict[str, Any] = {}
        """What the lifespan has yielded, for each request's `state`."""
        own = [one for one in app.user_middleware if one.cls is not _Innermost]  # type: ignore[comparison-overlap]
        self.has_middleware = bool(own)
        app.user_middleware, app.middleware_stack = [*own, Middleware(_Innermost)], None

    @classmethod
    def load(cls, settings: Settings) -> "ProjectApp | None":
        """Call this once the project has been entered."""
        if not settings.http.app:
            return None
        app = import_object("http.app", settings.http.app, settings.root)[1]
        if not isinstance(app, Starlette):
            raise ConfigError(
                f"http.app: {settings.http.app} is a {type(app).__name__}; name a Starlette or FastAPI application"
            )
        return cls(app)

    def parameters(self, scope: Scope) -> dict[str, Any] | None:
        """Give the path's parameters, if one of the app's routes takes the request."""
        for route in self.app.routes:
            match, found = route.matches(dict(scope))
            if match is Match.FULL:
                return dict(found.get("path_params", {}))
        return None

    async def describe(self, bridge: Bridge) -> dict[str, Any]:
        """An app that cannot describe itself is left out, so that the rest is still described."""

        async def describe() -> dict[str, Any]:
            return describe_app(self.app)

        try:
            return await bridge.in_graphs(describe())
        except Exception:
            log.exception("cannot describe the routes of http.app")
            return {}

    @contextlib.asynccontextmanager
    async def lifespan(self, bridge: Bridge) -> AsyncIterator[None]:
        """Hold the app's lifespan open in one task, as the task groups and context variables inside it need."""
        started: Future[None] = shared_future()
        stopping: Future[None] = shared_future()

        async def live() -> None:
            try:
                async with self.app.router.lifespan_context(self.app) as state:
                    self.state.update(state or {})
                    started.set_result(None)
                    await asyncio.wrap_future(stopping)
            except (Exception, SystemExit) as error:
                log.exception("the lifespan of http.app failed")
                if not started.done():
                    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
                    started.set_exception(ConfigError(f"http.app: its lifespan failed with {cause}"))

        living = bridge.in_graphs(live())
        try:
            await asyncio.wrap_future(started)
            yield
        finally:
            stopping.set_result(None)
            if not (await asyncio.wait([living], timeout=_SHUTDOWN_SECONDS))[0]:
                log.warning("the lifespan of http.app has not ended in time", seconds=_SHUTDOWN_SECONDS)


class _Innermost:
    """The last of the app's middleware. It holds no state, since several schedulers of a process share the app."""

    def __init__(self, app: ASGIApp) -> None:
        self._routes = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The project may also call its app by itself.
        dispatch: Dispatch | None = scope.get(DISPATCH_KEY)
        await (dispatch(self._routes, scope, receive, send) if dispatch else self._routes(scope, receive, send))
