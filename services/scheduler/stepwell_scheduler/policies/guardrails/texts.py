"""Finds the text in inputs, arguments, results and replies, and gives copies in which it has been edited.

What no edit changes is returned as the same object.
"""

import copy
import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langgraph.types import Command
from pydantic import BaseModel

from stepwell_scheduler.calls.outcomes import look_alike

Edit = Callable[[str], str]

_ROLES = ("user", "human", "assistant", "ai", "system", "developer", "tool")
_ENVELOPE = frozenset({"role", "type", "id", "tool_call_id", "status"})
_MEDIA = ("image", "image_url", "audio", "input_audio", "video", "file")
_THOUGHTS = ("thinking", "reasoning", "reasoning_content")
_RAW_CALLS = ("tool_calls", "function_call")


def in_value(value: Any, edit: Edit) -> Any:
    """Edit strings and whole numbers at any depth, but no keys."""
    match value:
        case str():
            return value if not value or (text := edit(value)) == value else text
        case int() if type(value) is int:
            return value if (text := edit(str(value))) == str(value) else text
        case BaseMessage():
            artifact = in_value(getattr(value, "artifact", None), edit)
            return _with(value, content=_in_content(value.content, edit), artifact=artifact)
        case Command():
            return _with(value, update=_in_update(value.update, edit), resume=in_value(value.resume, edit))
        case Mapping() if "content" in value and value.get("role", value.get("type")) in _ROLES:
            rest = {key: in_value(item, edit) for key, item in value.items() if key not in {"content", *_ENVELOPE}}
            return _merged(value, rest | {"content": _in_content(value["content"], edit)})
        case Mapping():
            return _merged(value, {key: in_value(item, edit) for key, item in value.items()})
        case list() | tuple() | set():
            return _rebuilt(value, [in_value(item, edit) for item in value])
        case BaseModel():
            return _with(value, **{name: in_value(item, edit) for name, item in value})
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
            return _with(value, **{name: in_value(getattr(value, name), edit) for name in names})
    return value


def in_reply(reply: BaseMessage, edit: Edit) -> BaseMessage:
    """Edit what the model says and thinks, but not its tool calls."""
    extras, content = reply.additional_kwargs, _in_content(reply.content, edit, others=False)
    said = {key: in_value(extras[key], edit) for key in ("refusal", *_THOUGHTS) if key in extras}
    if content is not reply.content and "parsed" in extras:
        said["parsed"] = in_value(extras["parsed"], edit)
    return _without_tokens(reply, _with(reply, content=content, additional_kwargs=_merged(extras, said)))


def in_calls(reply: BaseMessage, edit_for: Callable[[str], Edit]) -> BaseMessage:
    """Edit the arguments of a reply's tool calls, in each of the places where a provider repeats them."""
    if not isinstance(reply, AIMessage):
        return reply
    calls, broken = (
        _rebuilt(some, [_merged(one, {"args": in_value(one["args"], edit_for(one["name"] or ""))}) for one in some])
        for some in (reply.tool_calls, reply.invalid_tool_calls)
    )
    if calls is reply.tool_calls and broken is reply.invalid_tool_calls:
        return reply
    arguments = {call["id"]: call["args"] for call in (*calls, *broken)}
    changes = {
        "tool_calls": calls,
        "invalid_tool_calls": broken,
        "additional_kwargs": {key: item for key, item in reply.additional_kwargs.items() if key not in _RAW_CALLS},
    }
    if isinstance(reply.content, list):
        changes["content"] = [_with_arguments(block, arguments) for block in reply.content]
    if isinstance(reply, AIMessageChunk):
        changes["tool_call_chunks"] = [
            {**call, "args": _as_json(call["args"]), "index": index, "type": "tool_call_chunk"}
            for index, call in enumerate((*calls, *broken))
        ]
    return _without_tokens(reply, reply.model_copy(update=changes))


def with_message(error: Exception, edit: Edit) -> Exception:
    """Give an error whose text and attributes have been edited, and that the graph's handlers still match."""
    if (text := edit(str(error))) == str(error):
        return error
    return look_alike(type(error), text, (text,), dict(in_value(vars(error), edit)), name=type(error).__name__)


def _in_content(content: Any, edit: Edit, *, others: bool = True) -> Any:
    """Text blocks are read as one, since a provider may split them in the middle of a word."""
    if not isinstance(content, list):
        return in_value(content, edit)
    whole = "".join(text for block in content if (text := _text_of(block)))
    edited = in_value(whole, edit)
    blocks: list[Any] = []
    unplaced = [{"type": "text", "text": edited}]
    for block in content:
        kind = block.get("type") if isinstance(block, dict) else None
        if _text_of(block) is not None:
            blocks += [block] if edited is whole else unplaced
            unplaced = []
        elif kind in _THOUGHTS:
            # A provider refuses a signed thought that has been changed, so it goes whole.
            thought = [block.get(key) for key in (*_THOUGHTS, "summary")]
            blocks += [block] if in_value(thought, edit) is thought else []
        else:
            blocks.append(in_value(block, edit) if kind == "refusal" or (others and kind not in _MEDIA) else block)
    return _rebuilt(content, blocks)


def _text_of(block: object) -> str | None:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    return None


def _in_update(update: Any, edit: Edit) -> Any:
    """A handoff's update holds the whole conversation, of which only what follows the last reply is the tool's."""
    if not isinstance(update, dict):
        return in_value(update, edit)
    changes = {}
    for key, value in update.items():
        if isinstance(value, list) and value and isinstance(value[-1], ToolMessage):
            own = max((index for index, one in enumerate(value, 1) if isinstance(one, AIMessage)), default=0)
            changes[key] = _rebuilt(value, value[:own] + in_value(value[own:], edit))
        else:
            changes[key] = in_value(value, edit)
    return _merged(update, changes)


def _with_arguments(block: Any, arguments: Mapping[str | None, Any]) -> Any:
    if not isinstance(block, dict) or (id := block.get("call_id") or block.get("id")) not in arguments:
        return block
    text = _as_json(arguments[id])
    forms = {"input": arguments[id], "args": arguments[id], "arguments": text, "partial_json": text}
    return block | {key: text if isinstance(block[key], str) else forms[key] for key in forms.keys() & block.keys()}


def _as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _without_tokens(reply: BaseMessage, edited: BaseMessage) -> BaseMessage:
    """Log probabilities spell the whole reply out."""
    if edited is not reply:
        edited.response_metadata = {key: item for key, item in reply.response_metadata.items() if key != "logprobs"}
    return edited


def _with(value: Any, **fields: Any) -> Any:
    if not (changes := {name: new for name, new in fields.items() if new is not getattr(value, name, None)}):
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    edited = copy.copy(value)
    for name, new in changes.items():
        object.__setattr__(edited, name, new)
    return edited


def _merged(old: Mapping[Any, Any], new: dict[Any, Any]) -> Any:
    return old if all(item is old[key] for key, item in new.items()) else {**old, **new}


def _rebuilt(old: Any, items: list[Any]) -> Any:
    if len(items) == len(old) and all(one is other for one, other in zip(items, old, strict=True)):
        return old
    return old._make(items) if hasattr(old, "_make") else type(old)(items)
