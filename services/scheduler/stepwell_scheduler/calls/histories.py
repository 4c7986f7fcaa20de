"""Finds what a provider may refuse in a conversation, and gives the conversation without it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from stepwell._tools.failures import UNKNOWN
from stepwell_scheduler.calls.providers import has_tool_calls

THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
"""The types of the content blocks that hold a model's reasoning."""

_SERVER_IDS = ("id", "interaction_id")
_KEPT_FIELDS = ("id", "name", "tool_calls", "invalid_tool_calls")
_TIES = ("reasoning", "tool_outputs", "audio", "__gemini_function_call_thought_signatures__")
"""In `additional_kwargs`."""


def unchained(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Take out the ids by which a server would continue from its own copy of the conversation."""
    return [
        one.model_copy(update={"response_metadata": _without(one.response_metadata, _SERVER_IDS)})
        if isinstance(one, AIMessage)
        else one
        for one in messages
    ]


def suspects(messages: Sequence[BaseMessage], *, chained: bool) -> Iterator[BaseMessage]:
    """Yield the messages that `mended` would change. `chained` says that the server is given replies' ids."""
    abandoned = _abandoned_calls(messages)
    for one in messages:
        if isinstance(one, AIMessage):
            has_id = chained and any(map(one.response_metadata.get, _SERVER_IDS))
            if has_id or _is_tied(one) or not abandoned.isdisjoint(_call_ids(one)):
                yield one
        elif isinstance(one, HumanMessage) and _is_blank(one):
            yield one


def mended(
    messages: Sequence[BaseMessage], provider: str | None, which: Callable[[BaseMessage], bool]
) -> list[BaseMessage]:
    """Give the conversation with the chosen messages in a form that any model of this provider accepts."""
    abandoned, untied_calls, result = _abandoned_calls(messages), set[str](), list[BaseMessage]()
    for one in messages:
        if isinstance(one, AIMessage) and which(one):
            untied_calls.update(ids := _call_ids(one))
            result += _untied(one, provider)
            result += (ToolMessage(UNKNOWN, tool_call_id=id, status="error") for id in ids if id in abandoned)
        elif isinstance(one, ToolMessage) and one.tool_call_id in untied_calls:
            result.append(_as_functions_result(one))
        elif isinstance(one, HumanMessage) and _is_blank(one) and which(one):
            result.append(one.model_copy(update={"content": "[An empty message.]"}))
        else:
            result.append(one)
    return result


def _is_tied(reply: AIMessage) -> bool:
    """Say whether it is empty, or holds more than text and calls, which ties it to one provider, account or history."""
    if any(map(reply.additional_kwargs.get, _TIES)) or not (reply.text.strip() or has_tool_calls(reply)):
        return True
    return any(
        block.get("extras") or block.get("type") not in ("text", "tool_use", "tool_call") or {"text", "id"} <= {*block}
        for block in _blocks(reply)
    )


def _untied(reply: AIMessage, provider: str | None) -> list[AIMessage]:
    """Give the reply without its reasoning and ids, or nothing if nothing else is in it."""
    blocks = _blocks(reply) if reply.response_metadata.get("model_provider") == provider else []
    if blocks and provider == "anthropic":
        # Only Claude's thinking is signed, so its searches, citations and the like can stay.
        kept = [block for block in blocks if block.get("type") not in THOUGHTS]
        return [reply.model_copy(update={"content": kept})] if kept or has_tool_calls(reply) else []
    # Some calls of the Responses API, such as a computer's, are only in their blocks.
    described = {None, *_call_ids(reply)}
    calls: list[Any] = [_without(block, ("id",)) for block in blocks if block.get("call_id") not in described]
    text = str(reply.text) if reply.text.strip() else ""
    content = [{"type": "text", "text": text}] * bool(text) + calls if calls else text
    fields = {name: getattr(reply, name) for name in _KEPT_FIELDS}
    return [AIMessage(content, **fields)] if content or has_tool_calls(reply) else []


def _as_functions_result(result: ToolMessage) -> ToolMessage:
    """An untied call to one of OpenAI's custom tools is a call to a function, so its result must be a function's."""
    outputs = [block.get("output") or "" for block in _blocks(result) if block.get("type") == "custom_tool_call_output"]
    return result.model_copy(update={"content": outputs[0]}) if outputs else result


def _abandoned_calls(messages: Sequence[BaseMessage]) -> set[str]:
    """Give the calls that have no result, though the user has spoken since."""
    unanswered, abandoned = set[str](), set[str]()
    for one in messages:
        if isinstance(one, AIMessage):
            unanswered.update(_call_ids(one))
        elif isinstance(one, HumanMessage):
            # Claude's own form of a result is a block in a user's message.
            abandoned |= unanswered - {block.get("tool_use_id") for block in _blocks(one)}
            unanswered.clear()
        elif isinstance(one, ToolMessage):
            unanswered.discard(one.tool_call_id)
            abandoned.discard(one.tool_call_id)
    return abandoned


def _call_ids(reply: AIMessage) -> list[str]:
    return [id for call in (*reply.tool_calls, *reply.invalid_tool_calls) if (id := call["id"])]


def _is_blank(message: BaseMessage) -> bool:
    return not message.text.strip() and all(block.get("type") == "text" for block in _blocks(message))


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    return [] if isinstance(message.content, str) else [one for one in message.content if isinstance(one, dict)]


def _without(fields: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}
