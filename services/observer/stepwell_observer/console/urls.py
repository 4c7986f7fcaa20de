"""Builds the console's own addresses, below the path at which a proxy serves it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from urllib.parse import quote, urlencode

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Scope

from stepwell._config.http import check_prefix

_prefix: ContextVar[str] = ContextVar("prefix", default="")


def url(path: str, /, **query: object) -> str:
    """Return the address of one of the console's paths. Every link, form, redirect and asset comes from here."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return _prefix.get() + (f"{path}?{urlencode(given, quote_via=quote)}" if given else path)


def here(request: Request, /, **changes: object) -> str:
    """Return the address of the page that was asked for, with changes to its query."""
    return url(quote(request.scope["path"]), **{**request.query_params, **changes})


@contextlib.contextmanager
def below_prefix(scope: Scope, configured: str) -> Iterator[Scope]:
    """Make `url` add the request's prefix, and yield its scope without that, whether or not a proxy has removed it."""
    prefix = configured or _forwarded_prefix(scope)
    if f"{scope['path']}/".startswith(f"{prefix}/"):
        scope = {**scope, "path": scope["path"].removeprefix(prefix) or "/"}
    token = _prefix.set(prefix)
    try:
        yield scope
    finally:
        _prefix.reset(token)


def _forwarded_prefix(scope: Scope) -> str:
    """To believe a false one costs only its sender, since no page is cached and it can name no other host."""
    try:
        return check_prefix(Headers(scope=scope).get("x-forwarded-prefix", ""))
    except ValueError:
        return ""
