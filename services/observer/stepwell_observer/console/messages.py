"""Reads LangChain's and OpenAI's messages from JSON, without LangChain. Any part may have any shape."""

import json
from dataclasses import dataclass, field
from typing import Any

from stepwell._messages import is_message

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


@dataclass(slots=True)
class Part:
    """Represents one piece of a message: text, reasoning, a tool call or another block."""

    kind: str
    """"text", "reasoning", "call", or "block" for the likes of an image."""
    text: str
    name: str = ""


@dataclass(slots=True)
class Message:
    """Holds a message in the one form that the templates show."""

    role: str
    name: str = ""
    failed: bool = False
    parts: list[Part] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if part.kind == "text")


def parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def id_of(value: Any) -> str:
    """Return the id by which an update replaces a message, if it has one."""
    return value["id"] if is_message(value) and isinstance(value.get("id"), str) else ""


def split_state(values: Any) -> tuple[list[Any], str]:
    """Return a graph's messages, and the rest of its state as JSON, if there is any."""
    match values:
        case {"messages": list(messages), **rest}:
            return messages, dump(rest) if rest else ""
        case [first, *_] if is_message(first):
            return values, ""
    return [], "" if values in (None, {}) else dump(values)


def read(value: Any) -> Message:
    if not is_message(value):
        return Message("value", parts=[Part("text", _as_text(value))])
    role, content = str(value.get("role") or value.get("type")), value["content"]
    calls = [*_list(value.get("tool_calls")), *_list(value.get("invalid_tool_calls"))]
    parts = [_read_block(block) for block in (content if isinstance(content, list) else [content]) if block]
    return Message(
        _ROLES.get(role, role),
        str(value.get("name") or ""),
        value.get("status") == "error",
        # Some providers list a call among the blocks too.
        [part for part in parts if not (calls and part.name in ("tool_use", "tool_call", "function_call"))]
        + [_read_call(call) for call in calls],
    )


def last_exchange(messages: list[Any]) -> list[Message]:
    """Return the user's last message, and the last reply to it."""
    exchange: list[Message] = []
    for message in map(read, reversed(messages)):
        if message.role == "user":
            return [message, *exchange]
        if message.role == "assistant" and message.text and not exchange:
            exchange.append(message)
    return exchange


def _read_block(block: Any) -> Part:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return Part("text", text)
        case {"type": "thinking", "thinking": str(text)} | {"type": "reasoning", "reasoning": str(text)}:
            return Part("reasoning", text)
        case {"type": str(kind)}:
            return Part("block", dump(block), kind)
    return Part("text", dump(block))


def _read_call(call: Any) -> Part:
    match call:
        case {"name": name, "args": arguments} | {"function": {"name": name, "arguments": arguments}}:
            return Part("call", _as_text(arguments), str(name))
    return Part("call", _as_text(call))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else dump(value)


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
