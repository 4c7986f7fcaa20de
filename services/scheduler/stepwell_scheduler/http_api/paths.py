"""What the path of one of the API's routes says: its part of the API, and LangGraph's names for its parameters."""

import re
from urllib.parse import quote, unquote

from starlette.types import Scope

from stepwell._config.http import HttpSettings

_PUBLIC_NAMES = {"agent": "assistant_id"} | {
    name: f"{name}_id" for name in ("assistant", "thread", "run", "checkpoint", "cron")
}
_PARTS = {
    "event_streaming": r"/threads/[^/]+/(stream/events|commands)",
    "runs": r"(/threads/[^/]+)?/runs(/.*)?",
    **{name: f"/{name}(/.*)?" for name in ("assistants", "threads", "store", "mcp")},
    "a2a": r"/a2a(/.*)?|/\.well-known/agent-card\.json",
    "meta": r"/(|info|metrics|docs|openapi\.json)",
}
"""The paths of each part that has a switch. A path belongs to the first part that matches it."""


def part_of(path: str) -> str | None:
    return next((part for part, pattern in _PARTS.items() if re.fullmatch(pattern, path)), None)


def switch_that_removes(path: str, settings: HttpSettings) -> str | None:
    """Give the name of the `disable_*` setting that takes this path out of the API, if one does."""
    part = part_of(path)
    # Those routes start runs too.
    parts = [part, "runs"] if part == "event_streaming" else [part] if part else []
    return next((f"disable_{one}" for one in parts if getattr(settings, f"disable_{one}")), None)


def public_name(parameter: str) -> str:
    return _PUBLIC_NAMES.get(parameter, parameter)


def escaped_path(scope: Scope) -> str:
    """Give a request's path below the mount prefix, still escaped, since a thread's id may hold a slash."""
    raw: str = scope["raw_path"].decode("latin-1")
    # A project's middleware may have changed the path.
    path = raw if unquote(raw) == scope["path"] else quote(scope["path"])
    root = scope.get("root_path", "")
    return path.removeprefix(root) or "/" if f"{path}/".startswith(f"{root}/") else path
