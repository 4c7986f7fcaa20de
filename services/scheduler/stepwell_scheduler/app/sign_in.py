"""Signs a caller in with the project's `authenticate`."""

import contextlib
import dataclasses
import inspect
import uuid
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import structlog
from cachetools import TTLCache
from starlette.requests import Request
from starlette.types import Message

from stepwell._auth.principal import Principal, Role
from stepwell._auth.rules import ThreadAction
from stepwell._config.access import AuthCacheSettings
from stepwell._wire.ids import DEFAULT_TENANT, MAX_ID_LENGTH
from stepwell.errors import StepwellError, Unauthenticated
from stepwell_scheduler import plain
from stepwell_scheduler.app.thread_access import ThreadAccess
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.project_auth import ProjectAuthFunctions

log = structlog.get_logger()

_MAX_USER_BYTES = 32 * 2**10
"""A user travels between services in a call's metadata."""
_ONLY_IN_HTTP = {"method", "path", "raw_path", "root_path", "path_params", "query_string", "app", "state"}
_NEW_IN_EACH_REQUEST = {"content-length", "content-type", "traceparent", "tracestate", "x-request-id", "grpc-timeout"}

Headers = Iterable[tuple[bytes, bytes]]


class SignIn:
    """Makes an end user of the tenant `default` of each caller whom the project accepts."""

    def __init__(
        self, functions: ProjectAuthFunctions, cache: AuthCacheSettings | None, threads: ThreadAccess, bridge: Bridge
    ) -> None:
        self._functions = functions
        self._threads = threads
        self._bridge = bridge
        self._cache: MutableMapping[tuple[tuple[str, str], ...], Principal] | None = None
        self._unkeyed = _NEW_IN_EACH_REQUEST - set(cache.cache_keys if cache else ())
        # The key must hold all that the answer can depend on, or one user could be taken for another.
        if cache and not functions.dependencies and set(functions.parameters) <= {"authorization", "headers"}:
            self._cache = TTLCache(cache.max_size, cache.ttl_seconds)

    async def identify(self, request: Request) -> Principal:
        """Sign in the sender of an HTTP request, whose `receive` gives its body to any loop, and as often as asked."""
        return await self._sign_in(Request(dict(request.scope), request.receive))

    async def identify_call(self, metadata: Iterable[tuple[str, Any]]) -> Principal:
        return await self.identify_by_headers((key.encode(), one.encode()) for key, one in metadata if type(one) is str)

    async def identify_by_headers(self, headers: Headers) -> Principal:
        """An `authenticate` that looks at the method, the URL or the body may base a refusal on it, so it gets none."""
        scope = _HeadersAlone(type="http", headers=list(headers))
        try:
            caller = await self._sign_in(Request(scope, scope.receive))
        except StepwellError:
            if not scope.was_asked_for_more:
                raise
        if scope.was_asked_for_more:
            raise NeedsHttp("the project's authenticate reads more of a request than its headers; use the HTTP API")
        return caller

    async def permit(self, action: ThreadAction, request: Any, caller: Principal) -> Principal:
        return await self._threads.permit(action, request, caller)

    async def _sign_in(self, request: Request) -> Principal:
        key = tuple(one for one in request.headers.items() if one[0] not in self._unkeyed)
        if self._cache is not None and (known := self._cache.get(key)):
            return known
        try:
            caller = _as_principal(await self._functions.authenticate(request, self._bridge))
        except (ValueError, TypeError) as error:
            log.error("the project's authenticate has returned no user", cause=str(error))
            raise StepwellError("the project's authenticate has returned no user; see the log") from None
        caller = dataclasses.replace(caller, headers=key)
        if self._cache is not None:
            self._cache[key] = caller
        return caller


class NeedsHttp(Unauthenticated):
    """The project's `authenticate` cannot decide from headers alone."""


class _HeadersAlone(dict[str, Any]):
    """The ASGI scope of a call that did not come by HTTP. It notes an attempt to read what only HTTP has."""

    was_asked_for_more = False

    def __missing__(self, key: str) -> Any:
        self.get(key)
        raise KeyError(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        if key in _ONLY_IN_HTTP:
            self.was_asked_for_more = True
            raise NeedsHttp
        return super().get(key, default)

    def setdefault(self, key: str, default: Any = None, /) -> Any:
        self.get(key)
        return super().setdefault(key, default)

    async def receive(self) -> Message:
        self.was_asked_for_more = True
        raise NeedsHttp


def _as_principal(answer: Any) -> Principal:
    """Take a name, a mapping or an object, alone or after a list of permissions."""
    permissions, user = answer if isinstance(answer, tuple) and not hasattr(answer, "identity") else (None, answer)
    fields = _fields_of(user)
    identity = str(given) if type(given := fields.get("identity")) in (int, uuid.UUID) else given
    # With no name, the caller would be a backend.
    if not (isinstance(identity, str) and 0 < len(identity) <= MAX_ID_LENGTH):
        raise ValueError(f"a user's identity is a string of 1 to {MAX_ID_LENGTH} characters")
    granted = (fields.get("permissions") if permissions is None else permissions) or []
    claims = plain.to_json(
        fields | {"identity": identity, "permissions": [granted] if type(granted) is str else [*granted]}
    )
    if len(claims) > _MAX_USER_BYTES:
        raise ValueError(f"the user has {len(claims):,} bytes as JSON, and the limit is {_MAX_USER_BYTES:,}")
    account = None if isinstance(user, str | Mapping) else user
    return Principal(DEFAULT_TENANT, identity, Role.CALLER, claims_json=claims.decode(), account=account)


def _fields_of(user: Any) -> dict[str, Any]:
    if isinstance(user, str):
        return {"identity": user}
    if isinstance(user, Mapping):
        return dict(user)
    if hasattr(user, "model_dump"):
        own = user.model_dump(mode="json")
    else:
        names = [one.name for one in dataclasses.fields(user)] if dataclasses.is_dataclass(user) else []
        own = {name: getattr(user, name) for name in names or getattr(user, "__dict__", []) if name[0] != "_"}
    properties = inspect.getmembers(type(user), lambda member: isinstance(member, property))
    known = ["identity", "display_name", "is_authenticated", "permissions"]
    known += [name for name, _ in properties if not name.startswith(("_", "model_"))]
    for name in known:
        # Starlette's own classes of users have properties that only raise.
        with contextlib.suppress(AttributeError, NotImplementedError):
            own[name] = getattr(user, name)
    return dict(own)
