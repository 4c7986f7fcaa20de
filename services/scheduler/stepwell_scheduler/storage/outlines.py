"""Splits a value that a stream mode shows into a small outline for the run's log, and refs into the value tree.

A node's input holds the whole conversation. Logged whole at each step, it would make a thread's storage quadratic.
"""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import orjson
from langchain_core.messages import BaseMessage, BaseMessageChunk
from langgraph.types import Send
from pydantic import BaseModel

from stepwell.errors import InputTooLarge
from stepwell_scheduler import plain
from stepwell_scheduler.storage.values import ValueTree

Path = tuple[str | int, ...]

_INLINE_BYTES = 256
_MAX_KEYS, _MAX_ITEMS, _MAX_DEPTH = 256, 8, 8
_ONLY_JSON = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_PASSTHROUGH_DATETIME


class Outline:
    """Makes one record's outline. Each part that goes into the tree leaves a null, and a path and a ref in `holes`.

    It leaves out the keys in `untracked`, and puts a null for any value that `is_secret`.
    """

    def __init__(self, tree: ValueTree, untracked: Collection[str], is_secret: Callable[[Any], bool]) -> None:
        self.holes: list[tuple[Path, str]] = []
        self._tree = tree
        self._untracked = untracked
        self._is_secret = is_secret

    def of_state(self, value: Any, path: Path) -> Any:
        """Take a state or an update as one ref, which shares a checkpoint's blobs, and which a view can filter."""
        if isinstance(value, dict):
            value = {key: one for key, one in value.items() if key not in self._untracked}
        return None if self._store(value, path) else self.of(value, path)

    def of(self, value: Any, path: Path) -> Any:
        if self._is_secret(value):
            return None
        if _is_conversation(value) and self._store(value, path):
            return None
        if not (self._untracked and isinstance(value, dict)) and (text := _as_plain_json(value)):
            return self._leaf(value, text, path)
        parts = _parts_of(value) if len(path) < _MAX_DEPTH else None
        if isinstance(parts, dict) and len(parts) <= _MAX_KEYS and all(type(key) is str for key in parts):
            return {key: self.of(one, (*path, key)) for key, one in parts.items() if key not in self._untracked}
        if isinstance(parts, list) and len(parts) <= _MAX_ITEMS:
            return [self.of(one, (*path, index)) for index, one in enumerate(parts)]
        text = plain.to_json(value, lambda one: None if self._is_secret(one) else plain.simplify(one))
        return self._leaf(orjson.loads(text), text, path)

    def _leaf(self, value: Any, text: bytes, path: Path) -> Any:
        return None if len(text) > _INLINE_BYTES and self._store(value, path) else orjson.Fragment(text)

    def _store(self, value: Any, path: Path) -> bool:
        try:
            self.holes.append((path, self._tree.encode(value).hex()))
        except InputTooLarge:
            pass  # No stream could carry it either, so its null stays.
        except TypeError:
            return False
        return True


def filled(outline: Any, path: Sequence[str | int], value: Any) -> Any:
    """Give a copy of an outline, with the value in the hole at this path."""
    if not path:
        return value
    copy = outline.copy()
    copy[path[0]] = filled(outline[path[0]], path[1:], value)
    return copy


def _is_conversation(value: Any) -> bool:
    """A chunk is none, since the blobs of a session outlast the log of a run."""
    items = value if type(value) is list else [value]
    kinds = set(map(type, items))
    return bool(kinds) and all(issubclass(one, BaseMessage) and not issubclass(one, BaseMessageChunk) for one in kinds)


def _as_plain_json(value: Any) -> bytes | None:
    try:
        return orjson.dumps(value, option=_ONLY_JSON)
    except TypeError:
        return None


def _parts_of(value: Any) -> dict[Any, Any] | list[Any] | None:
    """Take one step towards JSON, and leave the messages inside as they are."""
    match value:
        case dict():
            return value
        case list() | tuple() if not hasattr(value, "_asdict"):
            return list(value)
        case Send():
            return {"node": value.node, "args": value.arg}
        case BaseException():
            return as_error(value)
        case BaseModel() if any(_is_conversation(one) for _, one in value):
            return {name: one for name, one in value if not _is_excluded(value, name)}
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (one.name for one in dataclasses.fields(value) if not one.name.startswith("_"))
            return {name: getattr(value, name, None) for name in names}
    return None


def _is_excluded(model: BaseModel, name: str) -> bool:
    field = type(model).model_fields.get(name)
    return bool(field and field.exclude)


def as_error(error: BaseException) -> dict[str, str]:
    described = plain.to_error(error, with_traceback=False)
    return {"error": described.type, "message": described.message}
