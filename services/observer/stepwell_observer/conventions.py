"""Runs and steps in the words of OpenTelemetry's GenAI conventions. Those still change, so every name is here."""

from typing import Any, NamedTuple

import orjson
from opentelemetry.trace import SpanKind

from stepwell._wire.names import node_path, state_name
from stepwell.v1.feed_pb2 import FeedEntry
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Decision, Step

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
ERROR_TYPE = "error.type"


class SpanDescription(NamedTuple):
    """Holds the name, the kind and the attributes of a span to export."""

    name: str
    kind: SpanKind
    attributes: dict[str, Any]


def describe_run(entry: FeedEntry) -> SpanDescription:
    run = entry.ended.run
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.version": run.agent_version,
        "stepwell.run.state": state_name(run.state, run.reason),
        "stepwell.run.total_tokens": run.usage.total_tokens,
        "stepwell.run.usd": run.usage.usd,
    }
    place = _run_attributes(entry, run.id, run.agent, run.user_id)
    return SpanDescription(f"invoke_agent {run.agent}", SpanKind.INTERNAL, attributes | place)


def describe_step(entry: FeedEntry, step: Step) -> SpanDescription:
    attributes = _run_attributes(entry, entry.run_id, entry.agent, entry.user_id) | {
        "stepwell.node": node_path(step.namespace, step.node),
        "stepwell.wait_seconds": step.wait.ToNanoseconds() / 1e9,
        "stepwell.try": step.try_number,
        "stepwell.attempt": step.attempt,
        "stepwell.replayed": step.replayed,
    }
    if step.kind != STEP_KIND_MODEL:
        attributes |= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": step.name,
            "gen_ai.tool.call.id": step.call_id,
            "gen_ai.tool.call.arguments": step.input_json,
            "gen_ai.tool.call.result": step.output_json and _result(step.output_json),
        }
        return SpanDescription(f"execute_tool {step.name}", SpanKind.INTERNAL, attributes)
    attributes |= {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": step.provider,
        "gen_ai.request.model": step.name,
        "gen_ai.response.finish_reasons": list(step.finish_reasons) if any(step.finish_reasons) else "",
        "gen_ai.usage.input_tokens": step.usage.input_tokens,
        "gen_ai.usage.output_tokens": step.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": step.usage.cached_tokens,
        "gen_ai.input.messages": step.input_json and _messages(step.input_json),
        "gen_ai.output.messages": step.output_json and _messages(step.output_json, step),
        "stepwell.usd": step.usage.usd,
    }
    return SpanDescription(f"chat {step.name}", SpanKind.CLIENT, attributes)


def describe_decision(entry: FeedEntry, decision: Decision, *, with_content: bool) -> SpanDescription:
    # What follows the colon of an approval is the approver's comment.
    message = decision.message if with_content or decision.source != "approval" else decision.message.partition(": ")[0]
    attributes = {"stepwell.decision": message, "stepwell.step.id": decision.step_id}
    place = _run_attributes(entry, entry.run_id, entry.agent, entry.user_id)
    return SpanDescription(f"decision {decision.source}", SpanKind.INTERNAL, attributes | place)


def _run_attributes(entry: FeedEntry, run_id: str, agent: str, user: str) -> dict[str, Any]:
    return {
        "gen_ai.agent.name": agent,
        "gen_ai.conversation.id": entry.session.session_id,
        "session.id": entry.session.session_id,
        "user.id": user,
        "stepwell.tenant": entry.session.tenant,
        "stepwell.run.id": run_id,
    }


def _result(text: str) -> str:
    result = orjson.loads(text)
    content = result.get("content") if isinstance(result, dict) and result.get("type") == "tool" else result
    return content if isinstance(content, str) else orjson.dumps(content).decode()


def _messages(text: str, step: Step | None = None) -> str:
    """Convert messages to the conventions' JSON.

    `step` is given with its replies, which must also say why they ended.
    """
    found = orjson.loads(text)
    messages, reasons = [], iter(step.finish_reasons if step else ())
    for one in filter(None, found if isinstance(found, list) else [found]):
        message: dict[str, Any] = {
            "role": one.get("role") or _ROLES.get(one["type"], one["type"]),
            "parts": _parts(one),
        }
        if step:
            message["parts"][:0] = [{"type": "reasoning", "content": step.reasoning}] * bool(step.reasoning)
            message["finish_reason"] = next(reasons, "") or ("tool_call" if one.get("tool_calls") else "stop")
        messages.append(message)
    return orjson.dumps(messages).decode()


def _parts(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = message["content"]
    if message["type"] == "tool":
        return [{"type": "tool_call_response", "id": message.get("tool_call_id"), "response": content}]
    blocks = [content] if isinstance(content, str) else content
    texts = (block if isinstance(block, str) else block.get("text") for block in blocks)
    return [{"type": "text", "content": text} for text in texts if text] + [
        {"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]}
        for call in message.get("tool_calls") or ()
    ]
