"""Frees a conversation's earlier replies of what ties them to one provider, account or exact history."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from stepwell_scheduler.calls.providers import has_tool_calls

THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
"""The types of the content blocks that hold a model's reasoning."""

_SERVER_IDS = ("id", "interaction_id")
_KEPT_FIELDS = ("id", "name", "tool_calls", "invalid_tool_calls")
_CALLS = ("tool_use", "tool_call")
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


def is_tied(reply: AIMessage, *, chained: bool) -> bool:
    """Say whether a provider could refuse it where it would accept the same text and tool calls."""
    if chained and any(reply.response_metadata.get(key) for key in _SERVER_IDS):
        return True
    if any(reply.additional_kwargs.get(key) for key in _TIES) or not (reply.text or has_tool_calls(reply)):
        return True
    return not isinstance(reply.content, str) and not all(map(_is_plain, reply.content))


def untied(reply: AIMessage, provider: str | None) -> AIMessage | None:
    """Give a reply as any model of this provider accepts it, or None if it has neither text nor calls."""
    is_own = reply.response_metadata.get("model_provider") == provider
    blocks = [block for block in reply.content if isinstance(block, dict)] if is_own else []
    if blocks and provider == "anthropic":
        # Only Claude's thinking is signed, so its searches, citations and the like can stay.
        kept = [block for block in blocks if block.get("type") not in THOUGHTS]
        return reply.model_copy(update={"content": kept}) if kept or has_tool_calls(reply) else None
    # The Responses API has other kinds of call than to a function, which only their blocks describe.
    calls: list[Any] = [_without(block, ("id",)) for block in blocks if "call_id" in block]
    if not (text := str(reply.text)) and not calls and not has_tool_calls(reply):
        return None
    content = [{"type": "text", "text": text}] * bool(text) + calls if calls else text
    return AIMessage(content, **{name: getattr(reply, name) for name in _KEPT_FIELDS})


def _is_plain(block: str | dict[str, Any]) -> bool:
    if isinstance(block, str):
        return True
    return not block.get("extras") and (
        block.get("type") in _CALLS or (block.get("type") == "text" and "id" not in block)
    )


def _without(fields: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}
