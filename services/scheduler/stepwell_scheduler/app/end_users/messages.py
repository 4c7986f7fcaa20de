"""Tells an end user's own messages from those that only a model, a tool or the developer may write."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from stepwell._config.end_users import refusal
from stepwell_scheduler.engine import compat

_ROLES = {"user": "human", "assistant": "ai", "developer": "system"}
_AGENT_ROLES = ("ai", "system", "tool", "function")
_TOOL_BLOCK = re.compile(r"tool_(call|use|result)|function_call")
_PLACEHOLDER_PREFIX = "do-not-render-"
"""Begins the id of the result that Agent Chat UI makes up for a call that has none."""
_NO_RESULT = "This call has no result."
_FORGERY = "write a tool call, or a message that is not its own"


class _Message(NamedTuple):
    """The parts of a message that decide whose it is, from any of the forms that LangChain takes."""

    role: str
    id: str
    content: Any
    calls: list[Any]
    answers: str
    """The id of the call whose result it is."""


def check_no_forgery(value: Any) -> None:
    """Refuses a tool call or another's message at any depth, since a graph may read messages from any key."""
    parts = [value]
    for part in parts:
        if isinstance(part, dict):
            if _is_forged(part):
                raise refusal("write_state", _FORGERY)
            parts += part.values()
        elif isinstance(part, list):
            if any(map(_is_forged_pair, part)):
                raise refusal("write_state", _FORGERY)
            parts += part


def check_answer(question: Any, answer: Any) -> None:
    """Refuses a forged answer. LangChain's review of tool calls would let an edit name a tool that no model chose."""
    check_no_forgery(answer)
    match question, answer:
        case {"action_requests": list(actions)}, {"decisions": list(decisions)}:
            for pair in zip(actions, decisions, strict=False):
                match pair:
                    case {"name": asked}, {"edited_action": {"name": given}} if given != asked:
                        raise refusal("write_state", "change which tool a call goes to")


def screen_messages(given: Any, held: Sequence[Any], *, appends: bool, closes_calls: bool) -> Any:
    """Gives what to write to a conversation that holds these messages, and refuses a forgery.

    Chat front ends send back messages that they were shown, and make up a result for each call that has none. Neither
    is taken from the client: the stored message stands, and the run gives an open call its true result.

    Args:
        appends: The graph merges the messages into those that it holds. Otherwise they replace them.
        closes_calls: The run will give the open calls their results.
    """
    items, known = given if isinstance(given, list) else [given], [_read(one) for one in held]
    messages, by_id = [_read(item) for item in items], {one.id: one for one in known if one.id}
    calls = {call.get("id"): call for one in known for call in one.calls}
    answered = {one.answers for one in known}
    last_own = max((index for index, one in enumerate(messages) if one.role == "human"), default=-1)
    kept = [] if appends else [stored for stored, one in zip(held, known, strict=True) if one.role == "system"]
    for index, (item, message) in enumerate(zip(items, messages, strict=True)):
        replaced = by_id.get(message.id)
        if message.role == "human" and (replaced is None or replaced.role == "human"):
            check_no_forgery([item])
            kept.append(item)
        elif message.role == "remove" and replaced and replaced.role == "human":
            kept.append({"type": "remove", "id": message.id, "content": ""})
        elif appends and replaced and _is_copy(message, replaced):
            continue
        # A list that ended with an old tool call would have the graph make that call again.
        elif index > last_own:
            raise refusal("write_state", _FORGERY)
        elif not appends and (copies := [at for at, one in enumerate(known) if _is_copy(message, one)]):
            kept.append(held[copies[0]])
        elif replaced or not _is_placeholder(message, calls):
            raise refusal("write_state", _FORGERY)
        elif message.answers in calls and message.answers not in answered and not (closes_calls and appends):
            answered.add(message.answers)
            kept.append({"role": "tool", "tool_call_id": message.answers, "content": _NO_RESULT})
    return given if kept == items else kept


def _is_placeholder(message: _Message, calls: dict[Any, Any]) -> bool:
    return message.role == "tool" and (message.answers in calls or message.id.startswith(_PLACEHOLDER_PREFIX))


def _is_copy(message: _Message, stored: _Message) -> bool:
    """A system message is never shown, so a copy of one could only be a guess."""

    def substance(one: _Message) -> object:
        return one.role, one.content, one.answers, [(call.get("id"), call.get("args")) for call in one.calls]

    return stored.role != "system" and substance(message) == substance(stored)


def _is_forged_pair(item: Any) -> bool:
    """LangChain takes a role and a text for a message, but only a role in lower case."""
    match item:
        case [str(role), str() | list() | None]:
            return _ROLES.get(role, role) in _AGENT_ROLES
    return False


def _is_forged(part: dict[str, Any]) -> bool:
    fields = _unwrapped(part)
    # LangGraph would replace the channel's whole value, whatever its reducer.
    if compat.OVERWRITE_KEY in part or part.get("type") == compat.OVERWRITE_KEY:
        return True
    if part.get("tool_calls") or part.get("function_call") or _TOOL_BLOCK.search(str(part.get("type"))):
        return True
    roles = {_role(one.get(key)) for one in (part, fields) for key in ("role", "type")}
    return not roles.isdisjoint((*_AGENT_ROLES, "remove")) and ("content" in part or "content" in fields)


def _read(item: Any) -> _Message:
    match item:
        case str():
            return _Message("human", "", item, [], "")
        case [str(role), content]:
            return _Message(_role(role), "", content, [], "")
        case dict():
            fields = _unwrapped(item)
            calls = fields.get("tool_calls")
            return _Message(
                _role(fields.get("role", fields.get("type"))),
                str(fields.get("id") or ""),
                fields.get("content") or "",
                [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else [],
                str(fields.get("tool_call_id") or ""),
            )
    return _Message("", "", item, [], "")


def _unwrapped(item: dict[str, Any]) -> dict[str, Any]:
    """LangChain's JavaScript messages travel as calls of their constructors."""
    match item:
        case {"type": "constructor", "id": [*_, str(name)], "kwargs": dict(fields)}:
            return {"type": name, **fields}
    return item


def _role(name: Any) -> str:
    role = str(name).removesuffix("Chunk").removesuffix("Message").lower()
    return _ROLES.get(role, role)
