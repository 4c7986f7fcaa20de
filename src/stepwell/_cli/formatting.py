"""Formats runs and messages as text."""

from typing import Any

from stepwell import Phase, Run, ToolCall, Usage
from stepwell._cli.terminal import as_json, one_line
from stepwell._messages import is_message, text_of

_EXCERPT = 200


def state_of(run: Run | Phase) -> str:
    detail = run.reason or getattr(run, "activity", None)
    return f"{run.state} ({detail})" if detail else str(run.state)


def version_of(call: ToolCall) -> str:
    """Say which version asked for a call's approval, and which runs it if that is another."""
    if call.approval and call.approval.changed_version:
        return f"asked under {call.approval.asked_version}, runs under {call.approval.changed_version}"
    return call.approval.asked_version if call.approval else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens_of(usage: Usage) -> str:
    about = "about " if usage.estimated else ""
    return f"{about}{count(usage.total_tokens, 'token')} ({usage.input_tokens:,} in, {usage.output_tokens:,} out)"


def tokens_of_run(run: Run) -> str:
    total = run.usage.total_tokens + run.child_tokens
    return tokens_of(run.usage) + (f", {total:,} with its children" if run.child_tokens else "")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def role_of(message: dict[str, Any]) -> str:
    return str(message.get("role") or message.get("type"))


def last_reply(output: Any) -> str:
    """Return the text of the message that ends a graph's output, unless that is the user's own."""
    match output:
        case {"messages": [*_, last]} if is_message(last) and role_of(last) not in ("human", "user"):
            return text_of(last["content"])
    return ""


def describe_message(value: Any, with_role: bool = True) -> str:
    if not is_message(value):
        return as_text(value)
    calls = (f"calls {call.get('name')} {as_json(call.get('args'))}" for call in value.get("tool_calls") or ())
    said = "; ".join(filter(None, [text_of(value["content"]), *calls])) or as_text(value["content"])
    return f"{role_of(value)}: {said}" if with_role else said


def excerpt(text: str) -> str:
    text = one_line(text)
    return f"{text[:_EXCERPT]}..." if len(text) > _EXCERPT else text
