"""Loads the project's `langgraph_sdk.Auth`, and calls its functions as LangGraph's server does."""

import asyncio
import contextlib
import dataclasses
import inspect
import json
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Self, TypeVar

import structlog
from langgraph_sdk import Auth
from starlette.authentication import AuthenticationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from stepwell._auth.principal import Principal, Role
from stepwell._config import Settings
from stepwell._config.project import enter_project, import_place
from stepwell._wire.ids import DEFAULT_TENANT
from stepwell.errors import ConfigError, PermissionDenied, StepwellError, Unauthenticated, Unavailable
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.loopback import ACTING_FOR

log = structlog.get_logger()
T = TypeVar("T")

_TIMEOUT_SECONDS = 30.0
_BACKEND = Principal(DEFAULT_TENANT, "", Role.CALLER, from_graph=True)
"""Whom the functions' own `get_client()` acts as, since a request as the user would ask them again."""


async def _body_of(request: Request) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(await request.body())
    return {}


_PARAMETERS: dict[str, Callable[[Request], Any]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "body": _body_of,
    "method": lambda request: request.method,
    "path": lambda request: request.scope["path"],
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: request.query_params,
    "headers": lambda request: dict(request.headers.raw),
    "authorization": lambda request: request.headers.get("authorization"),
    "user": lambda request: None,
    "scopes": lambda request: [],
}


@dataclasses.dataclass(frozen=True)
class ProjectAuthFunctions:
    """The project's `authenticate` and its `on` handlers. Whatever one raises becomes a refusal."""

    auth: Auth
    authenticator: Callable[..., Any]
    parameters: list[str]
    dependencies: dict[str, Any]
    """The parameters that FastAPI fills, each with its `Depends`."""

    @classmethod
    def load(cls, settings: Settings) -> Self | None:
        if not (path := settings.auth.path):
            return None
        enter_project(settings)
        module, name = import_place("auth.path", path, settings.root)
        if not isinstance(auth := getattr(module, name, None), Auth):
            raise ConfigError(f"auth.path: {path} is not a langgraph_sdk.Auth")
        return cls.of(auth)

    @classmethod
    def of(cls, auth: Auth) -> Self:
        if not (function := compat.authenticator_of(auth)):
            raise ConfigError("auth.path: its Auth signs nobody in; give it a function with @auth.authenticate")
        parameters, dependencies = [], {}
        for one in inspect.signature(function).parameters.values():
            if depends := _dependency_of(one):
                dependencies[one.name] = depends
            elif one.name in _PARAMETERS:
                parameters.append(one.name)
            elif one.default is one.empty and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
                raise ConfigError(f"auth.path: authenticate cannot take {one.name!r}; it can: {', '.join(_PARAMETERS)}")
        return cls(auth, function, parameters, dependencies)

    async def authenticate(self, request: Request, bridge: Bridge) -> Any:
        async def call() -> Any:
            ACTING_FOR.set(_BACKEND)
            async with contextlib.AsyncExitStack() as stack:
                given = await _solve(self.dependencies, request, stack) if self.dependencies else {}
                for name in self.parameters:
                    value = _PARAMETERS[name](request)
                    given[name] = await value if inspect.iscoroutine(value) else value
                if inspect.iscoroutinefunction(self.authenticator):
                    return await self.authenticator(**given)
                made = await asyncio.to_thread(self.authenticator, **given)
                return await made if inspect.isawaitable(made) else made

        return await _ask("authenticate", call(), bridge, Unauthenticated)

    def has_handler(self, resource: str, action: str) -> bool:
        return compat.auth_handler_for(self.auth, resource, action) is not None

    async def handle(self, context: Auth.types.AuthContext, value: dict[str, Any], tenant: str, bridge: Bridge) -> Any:
        """Give the answer of the handler for the context's action, or False if it has none."""

        async def call() -> Any:
            ACTING_FOR.set(dataclasses.replace(_BACKEND, tenant=tenant))
            handler = compat.auth_handler_for(self.auth, context.resource, context.action)
            return await handler(ctx=context, value=value) if handler else False

        return await _ask(f"handler for {context.resource}.{context.action}", call(), bridge, PermissionDenied)


async def _ask(name: str, call: Coroutine[Any, Any, T], bridge: Bridge, refusal: type[StepwellError]) -> T:
    """The project's code runs beside its graphs, so that it can share their clients, and cannot stall a commit."""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS) as deadline:
            return await bridge.in_graphs(call)
    except (Auth.exceptions.HTTPException, HTTPException) as error:
        raise _as_refusal(error.status_code, str(error.detail), error.headers) from None
    except (AssertionError, AuthenticationError) as error:
        raise refusal(str(error) or f"the project's {name} refuses this request") from None
    except (Exception, SystemExit) as error:
        if deadline.expired():
            raise Unavailable(f"the project's {name} has not answered in {_TIMEOUT_SECONDS:.0f} seconds") from None
        if isinstance(error, StepwellError):
            raise
        log.exception("the project's auth has failed, so the request is refused", function=name)
        raise StepwellError(f"the project's {name} failed with {type(error).__name__}; see the log") from None


def _as_refusal(status: int, detail: str, headers: Mapping[str, str] | None) -> StepwellError:
    kind = Unauthenticated if status == 401 else Unavailable if status >= 500 or status == 429 else PermissionDenied
    error = kind(detail)
    error.http_status, error.http_headers = status if 400 <= status < 600 else 403, dict(headers or {})
    return error


def _dependency_of(parameter: inspect.Parameter) -> Any:
    """Know FastAPI's `Depends` by its class's place, since FastAPI may not be installed."""
    marks = *getattr(parameter.annotation, "__metadata__", ()), parameter.default
    return next((one for one in marks if type(one).__module__ == "fastapi.params" and hasattr(one, "dependency")), None)


async def _solve(dependencies: dict[str, Any], request: Request, stack: contextlib.AsyncExitStack) -> dict[str, Any]:
    """Have FastAPI fill the parameters, as those of a route that does nothing but take them."""
    from fastapi.dependencies.utils import get_dependant, solve_dependencies

    def route() -> None:
        pass

    named = inspect.Parameter.KEYWORD_ONLY
    signature = inspect.Signature([inspect.Parameter(name, named, default=one) for name, one in dependencies.items()])
    vars(route)["__signature__"] = signature
    request.scope.update(fastapi_inner_astack=stack, fastapi_function_astack=stack)
    solved = await solve_dependencies(
        request=request, dependant=get_dependant(path="", call=route), async_exit_stack=stack, embed_body_fields=False
    )
    if solved.errors:
        raise Unauthenticated(f"the request lacks a valid {'.'.join(map(str, solved.errors[0]['loc']))}")
    return dict(solved.values)
