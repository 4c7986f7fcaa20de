"""Compares what a graph asks today with what it asked."""

import itertools
import json
import os
import re
from typing import Any, NamedTuple

_MESSAGE_FIELDS = ("type", "name", "content", "tool_calls", "status")
_KINDS = {"AIMessageChunk": "ai"}
_FILE_TIMES = ("created_at", "modified_at")
"""Those of the files that deepagents keeps in a graph's state."""
_CONTEXT = 60


class _Absent:
    """Stands for the side of a difference that has no value."""

    def __repr__(self) -> str:
        return "(nothing)"


ABSENT = _Absent()


class Difference(NamedTuple):
    """The first place at which two JSON values differ."""

    path: str
    recorded: Any
    current: Any


class Divergence(NamedTuple):
    """The first thing that today's graph does differently."""

    text: str
    cause: str
    """The same without the run's own values, so that it is equal for the runs that one change affects."""
    node: str = ""
    step: int | None = None
    """The number of the call at which it came. It is None if only the output differs."""

    @classmethod
    def plain(cls, text: str, node: str = "") -> "Divergence":
        return cls(text, text.removesuffix("."), node)


def essence(value: Any) -> Any:
    """Leave out what differs from run to run: messages' ids, what providers add to them, and files' times."""
    if isinstance(value, list):
        return [essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not {"content", "type", "response_metadata"} <= value.keys():
        unstable = _FILE_TIMES if {"content", *_FILE_TIMES} <= value.keys() else ()
        return {key: essence(item) for key, item in value.items() if key not in unstable}
    message = {name: value[name] for name in _MESSAGE_FIELDS if value.get(name)}
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [{"name": call["name"], "args": call["args"]} for call in calls]
    return message | {"type": _KINDS.get(value["type"], value["type"])}


def first_difference(recorded: Any, current: Any, path: str = "") -> Difference | None:
    if recorded == current:
        return None
    if isinstance(recorded, dict) and isinstance(current, dict):
        parts = [(f".{key}", recorded.get(key, ABSENT), current.get(key, ABSENT)) for key in recorded | current]
    elif isinstance(recorded, list) and isinstance(current, list):
        pairs = itertools.zip_longest(recorded, current, fillvalue=ABSENT)
        parts = [(f"[{index}]", *pair) for index, pair in enumerate(pairs)]
    else:
        return Difference(path, recorded, current)
    return next(filter(None, (first_difference(old, new, path + step) for step, old, new in parts)))


def explain(subject: str, root: str, recorded: Any, current: Any) -> Divergence | None:
    if (difference := first_difference(recorded, current, root)) is None:
        return None
    old, new = _excerpts(difference)
    head = f"{subject[0].upper()}{subject[1:]} differs, at "
    # A place in a list depends on the conversation's length, but for the first, where a system prompt is.
    place = re.sub(r"\[[1-9]\d*]", "[*]", difference.path)
    return Divergence(f"{head}{difference.path}\n  recorded: {old}\n  today:    {new}", head + place)


def _excerpts(difference: Difference) -> tuple[str, str]:
    """Give both sides as JSON, from just before the first character that differs."""
    old, new = (repr(one) if one is ABSENT else json.dumps(one, ensure_ascii=False) for one in difference[1:])
    start = max(len(os.path.commonprefix([old, new])) - _CONTEXT, 0)  # noqa: RUF071
    end = start + 5 * _CONTEXT
    old, new = ("..." * bool(start) + text[start:end] + "..." * (len(text) > end) for text in (old, new))
    return old, new
