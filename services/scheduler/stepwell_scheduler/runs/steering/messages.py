"""Finds places in a conversation, whether that holds LangChain's messages or a provider's own."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage, convert_to_messages

from stepwell_scheduler.runs.transcripts import as_data, unanswered

_ROLES = {"user": "human", "assistant": "ai", "model": "ai", "developer": "system"}


class Mark(NamedTuple):
    """What a message has in common with its copy in a model's input, which may be trimmed or in another format."""

    role: str
    text: str
    """For a tool's result, this is the id of its call."""
    id: str | None = None

    def matches(self, other: "Mark") -> bool:
        return self[:2] == other[:2] or (self.id is not None and self.id == other.id)


def mark_of(item: Any) -> Mark:
    match item := as_data(item):
        case ToolMessage():
            return Mark("tool", item.tool_call_id or item.name or "")
        case BaseMessage():
            return Mark(item.type, str(item.text), item.id)
        case {"tool_call_id": str(id)} | {"type": "function_call_output", "call_id": str(id)}:
            return Mark("tool", id)
        case {"content": [*blocks]} | {"parts": [*blocks]}:
            parts = [as_data(one) for one in blocks]
            if results := [id for id in map(_answered_by, parts) if id is not None]:
                return Mark("tool", results[-1])
            texts = (one.get("text") if isinstance(one, dict) else one for one in parts)
            return Mark(_role_of(item), "".join(one for one in texts if isinstance(one, str)))
        case dict():
            return Mark(_role_of(item), str(item.get("content") or ""))
        case [str(role), content]:
            return mark_of({"role": role, "content": content})
        case str():
            return Mark("human", item)
    return Mark("", "")


def as_user_message(item: Any) -> HumanMessage | None:
    """Read a message of a steer. Give None for anything but a user's own words."""
    if isinstance(item, dict) and isinstance(item.get("parts"), list) and "content" not in item:
        blocks = [{"type": "text"} | one if isinstance(one, dict) and "text" in one else one for one in item["parts"]]
        item = {"role": item.get("role"), "content": blocks}
    with contextlib.suppress(ValueError, KeyError, TypeError, NotImplementedError):
        (message,) = convert_to_messages([item])
        if isinstance(message, HumanMessage) and mark_of(item).role == "human":
            return message
    return None


def index_after(mark: Mark, messages: Sequence[Any], start: int | None = None) -> int | None:
    """Give the index after the first match from `start` on, or else after the last match before that."""
    start = len(messages) if start is None else min(max(start, 0), len(messages))
    for index in (*range(start, len(messages)), *reversed(range(start))):
        if mark.matches(mark_of(messages[index])):
            return index + 1
    return None


def has_open_calls(messages: Sequence[Any]) -> bool:
    return unanswered(list(messages), "") is not None


def ends_in_reply(messages: Sequence[Any]) -> bool:
    """Say whether the last message, but for tools' results, is the model's."""
    return next((role for one in reversed(messages) if (role := mark_of(one).role) != "tool"), "") == "ai"


def end_in_prompt(conversation: Sequence[Any], prompt: Sequence[BaseMessage]) -> int | None:
    """Give the index at which a conversation ends in a model's input, if that holds it.

    A node may have added calls and their results of its own since, and instructions after those.
    """
    if (index := index_after(mark_of(conversation[-1]), prompt)) is None:
        return None
    index = max((at + 1 for at in range(index, len(prompt)) if isinstance(prompt[at], ToolMessage)), default=index)
    return None if has_open_calls(prompt[:index]) else index


def place_in(after: list[Any], before: list[Any], anchor: Mark) -> int:
    """Give the index for a message that followed `anchor`, in a conversation that a superstep has since changed."""
    # A subgraph may keep its own messages to itself, and a node may have rewritten them all.
    for mark in (anchor, *map(mark_of, before[-1:])):
        if (index := index_after(mark, after, len(before) - 1)) is not None:
            break
    else:
        index = max(len(after) - 1, 0)
    while index and has_open_calls(after[:index]):
        index -= 1
    return index


def _role_of(item: dict[str, Any]) -> str:
    role = str(item.get("role") or item.get("type") or "")
    return _ROLES.get(role, role)


def _answered_by(block: Any) -> str | None:
    match block:
        case {"type": "tool_result", "tool_use_id": str(id)}:
            return id
        case {"function_response": dict(result)} | {"functionResponse": dict(result)}:
            return str(result.get("id") or result.get("name") or "")
    return None
