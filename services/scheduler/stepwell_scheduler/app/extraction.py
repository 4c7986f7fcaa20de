"""Picks values out of the sessions that a search has found, by paths such as `values.messages[-1].content`."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from stepwell.errors import InvalidArgument

_MAX_PATHS, _MAX_LENGTH = 10, 256
_STEP = re.compile(r"\.(?P<key>[^.\[\]]+)|\[(?P<index>-?[0-9]+)\]")
_PATH = re.compile(rf"(?P<root>\w+)(?:{_STEP.pattern})*")


class Extraction:
    """A search's paths by name, checked. Each begins with one of `roots`."""

    def __init__(self, paths: Mapping[str, str], roots: Collection[str]) -> None:
        if len(paths) > _MAX_PATHS:
            raise InvalidArgument(f"extract has {len(paths)} paths; the limit is {_MAX_PATHS}")
        self._paths = {name: _parse(name, path, roots) for name, path in paths.items()}
        self.roots = {str(steps[0]) for steps in self._paths.values()}
        """Those that a path begins with, which are all that must be read."""

    def of(self, document: Mapping[str, Any]) -> dict[str, Any]:
        """Take the roots' JSON values. A path that leads nowhere gives None."""
        return {name: _follow(document, steps) for name, steps in self._paths.items()}


def _parse(name: str, path: str, roots: Collection[str]) -> list[str | int]:
    if not name.isidentifier() or len(name) > _MAX_LENGTH:
        raise InvalidArgument(f"extract: {name!r:.80} is not a name; use up to {_MAX_LENGTH} letters, digits and _")
    if len(path) > _MAX_LENGTH:
        raise InvalidArgument(f"extract.{name} has {len(path)} characters; the limit is {_MAX_LENGTH}")
    if not (match := _PATH.fullmatch(path)) or match["root"] not in roots:
        raise InvalidArgument(
            f"extract.{name}: {path!r:.80} is not a path; write one such as 'values.messages[-1].content', "
            f"which begins with one of: {', '.join(roots)}"
        )
    return [match["root"], *(step["key"] or int(step["index"]) for step in _STEP.finditer(path))]


def _follow(value: Any, steps: list[str | int]) -> Any:
    for step in steps:
        match value, step:
            case dict(), str():
                value = value.get(step)
            case list(), int(index) if -len(value) <= index < len(value):
                value = value[index]
            case _:
                return None
    return value
