"""Keeps a broken tool call from the graph, and asks the model again."""

import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.tool import tool_call

from stepwell.v1.run_pb2 import RUN_REASON_ERROR, RunError
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.providers import LENGTH_STOPS, finish_reason, stop_reasons
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.policies.policy import Links, Policy

_CORRECTIONS = 2
_WITHHELD_CALLS = {
    "malformed_function_call": "tool call was malformed",
    "malformed_tool_use": "tool call was malformed",
    "malformed_response": "reply was malformed",
    "malformed_model_output": "reply was malformed",
    "unexpected_tool_call": "call was to a tool that is not on offer",
    "too_many_tool_calls": "reply made too many tool calls",
    # Gemini checks signatures only since the user's last message, which the notice then is.
    "missing_thought_signature": "turn could not be continued",
}
"""Gemini and Bedrock keep a broken call to themselves, and give only one of these finish reasons."""


class ToolCallCorrections(Policy):
    """Asks a model to send a tool call again if it was cut off or malformed.

    Left alone, a graph would run a call whose arguments were cut off, or take a malformed one for its answer.
    """

    def links(self) -> Links:
        return Links(model=_correct)


async def _correct(call: ModelCall, next: Next) -> Any:
    # A graph that calls an SDK itself reads the finish reason and parses the arguments itself.
    if call.verbatim:
        return await next()
    asked, corrections = call.input, 0
    while True:
        result = await next()
        if not call.relayed:
            call.replies = [_without_null_arguments(reply) for reply in call.replies]
        if (problem := _first_problem(call.replies) or _unfinished_call(call)) is None:
            return result
        if corrections == _CORRECTIONS:
            message = f"after {_CORRECTIONS} corrections, the model's {problem}"
            fail(call, RUN_REASON_ERROR, RunError(type="MalformedToolCall", message=message))
        corrections += 1
        call.notice("retry", "the model's tool call was cut off or malformed; it is asked again")
        call.start_over()
        call.input = [*asked, HumanMessage(f"[Notice: your {problem}, so nothing was run. Send it again, corrected.]")]


def _without_null_arguments(reply: BaseMessage) -> BaseMessage:
    """Models send `null` to a tool that takes nothing."""
    if not isinstance(reply, AIMessage) or {(one["args"] or "").strip() for one in reply.invalid_tool_calls} != {
        "null"
    }:
        return reply
    calls = [tool_call(name=one["name"] or "", args={}, id=one["id"]) for one in reply.invalid_tool_calls]
    return reply.model_copy(update={"tool_calls": [*reply.tool_calls, *calls], "invalid_tool_calls": []})


def _unfinished_call(call: ModelCall) -> str | None:
    """LangChain closes streamed JSON that breaks off, so only the provider's own text shows whether it was whole."""
    for one in call.streamed_tool_calls():
        text = (one["args"] or "").strip()
        if not text and (any(map(stop_reasons, call.replies)) or not _has_parameters(call, one["name"])):
            continue
        try:
            json.loads(text, strict=False)
        except (ValueError, RecursionError):
            return f"call to {one['name']!r:.80} had arguments that are not whole JSON: {text[-200:]!r}"
    return None


def _has_parameters(call: ModelCall, name: str) -> bool:
    offered = (one.get("function", one) for one in call.options.get("tools") or () if isinstance(one, dict))
    schemas = (one.get("parameters") or one.get("input_schema") or {} for one in offered if one.get("name") == name)
    return any(schema.get("properties") for schema in schemas)


def _first_problem(replies: list[BaseMessage]) -> str | None:
    return next(filter(None, map(_problem, replies)), None)


def _problem(reply: BaseMessage) -> str | None:
    if withheld := stop_reasons(reply) & _WITHHELD_CALLS.keys():
        return _WITHHELD_CALLS[min(withheld)]
    if not isinstance(reply, AIMessage) or not (calls := [*reply.tool_calls, *reply.invalid_tool_calls]):
        return None
    if finish_reason(reply) == "content_filter":
        return f"call to {calls[-1]['name']!r:.80} was cut off by the provider's content filter"
    if stop_reasons(reply) & LENGTH_STOPS:
        return f"call to {calls[-1]['name']!r:.80} was cut off at the output limit, and must be shorter"
    if reply.invalid_tool_calls:
        broken = reply.invalid_tool_calls[0]
        return f"call to {broken['name']!r:.80} had arguments that are not a JSON object: {broken['args']!r:.200}"
    return None
