"""Finds the open tool calls at the end of a conversation, in LangChain's messages or in any provider's own format."""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages, convert_to_openai_messages
from pydantic import BaseModel

from stepwell_scheduler.engine.sdks.formats.format import arguments_in

_SDKS = ("openai.", "anthropic.", "google.genai.")
_RESULT_KEY = re.compile(r'"(tool_call_id|tool_use_id|call_id)"')
_GEMINI_RESULT_KEY = re.compile(r'"function(_r|R)esponse"')

Writer = Callable[[list[ToolMessage]], list[Any]]


class Unanswered(NamedTuple):
    """The calls of a conversation's last reply that have no result."""

    calls: list[Any]
    """Each has an `id`, a `name` and `args`. Gemini's id can be empty."""
    write: Writer
    """Gives results in the conversation's format."""


def unanswered(messages: object, input_json: str) -> Unanswered | None:
    """A call whose result the new input brings is not open."""
    answered: set[str] = set()
    calls: list[Any] = []
    write: Writer = list
    for item in map(as_data, reversed(messages) if isinstance(messages, list) else ()):
        match item:
            case (
                ToolMessage(tool_call_id=str(id))
                | {"role": "tool", "tool_call_id": str(id)}
                | {"type": "function_call_output", "call_id": str(id)}
            ):
                answered.add(id)
            case {"role": "user", "content": [*blocks]} if results := _of_type("tool_result", blocks):
                answered.update(str(block.get("tool_use_id")) for block in results)
            # A reply of the Responses API is several items.
            case {"type": "function_call", "call_id": str(id), "name": str(name), "arguments": str(arguments)}:
                calls, write = [{"id": id, "name": name, "args": arguments_in(arguments)}, *calls], _as_responses
            case {"type": "reasoning"} | {"type": "message", "role": "assistant", "status": _}:
                pass
            case {"role": "model", "parts": [*parts]} if not _GEMINI_RESULT_KEY.search(input_json):
                return Unanswered(calls, _as_gemini) if (calls := _gemini_calls(parts)) else None
            case _:
                if not calls:
                    calls, write = _calls_of(item)
                break
    brought = input_json if _RESULT_KEY.search(input_json) else ""
    calls = [one for one in calls if one["id"] and one["id"] not in answered and json.dumps(one["id"]) not in brought]
    return Unanswered(calls, write) if calls else None


def _calls_of(reply: Any) -> tuple[list[Any], Writer]:
    match reply:
        case AIMessage():
            return [*reply.tool_calls, *reply.invalid_tool_calls] or _claude_calls(reply.content), list
        case {"role": "assistant", "content": [*blocks]} if "tool_calls" not in reply:
            return _claude_calls(blocks), _as_claude
        case {"role": _}:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                return _calls_of(*convert_to_messages([{"content": ""} | reply]))[0], convert_to_openai_messages
    return [], list


def _claude_calls(content: Any) -> list[Any]:
    uses = _of_type("tool_use", content)
    return [{"id": one.get("id"), "name": one.get("name"), "args": one.get("input")} for one in uses]


def _gemini_calls(parts: list[Any]) -> list[Any]:
    calls = (one.get("function_call") or one.get("functionCall") for one in _dicts(parts))
    return [
        {"id": one.get("id") or "", "name": one.get("name"), "args": one.get("args") or {}} for one in _dicts(calls)
    ]


def _as_claude(results: list[ToolMessage]) -> list[Any]:
    blocks = [
        {"type": "tool_result", "tool_use_id": one.tool_call_id, "content": one.text, "is_error": one.status == "error"}
        for one in results
    ]
    return [{"role": "user", "content": blocks}]


def _as_responses(results: list[ToolMessage]) -> list[Any]:
    return [{"type": "function_call_output", "call_id": one.tool_call_id, "output": one.text} for one in results]


def _as_gemini(results: list[ToolMessage]) -> list[Any]:
    responses = (
        {"name": one.name, "response": {"error" if one.status == "error" else "output": one.text}}
        | ({"id": one.tool_call_id} if one.tool_call_id else {})
        for one in results
    )
    return [{"role": "user", "parts": [{"function_response": one} for one in responses]}]


def as_data(item: Any) -> Any:
    """A graph may keep an SDK's own objects in place of their JSON."""
    is_sdks = isinstance(item, BaseModel) and type(item).__module__.startswith(_SDKS)
    return item.model_dump(exclude_none=True, warnings=False) if is_sdks else item


def _dicts(items: Any) -> list[dict[str, Any]]:
    return [one for one in map(as_data, items) if isinstance(one, dict)]


def _of_type(kind: str, content: Any) -> list[dict[str, Any]]:
    return [] if isinstance(content, str) else [one for one in _dicts(content) if one.get("type") == kind]
