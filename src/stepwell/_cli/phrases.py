"""Runs and messages, put into words."""

from typing import Any

from stepwell import Run, Usage
from stepwell._cli.terminal import as_json


def state_of(run: Run) -> str:
    detail = run.reason or run.activity
    return f"{run.state} ({detail})" if detail else str(run.state)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens_of(usage: Usage) -> str:
    about = "about " if usage.estimated else ""
    return f"{about}{count(usage.total_tokens, 'token')} ({usage.input_tokens:,} in, {usage.output_tokens:,} out)"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "content" in value and ("type" in value or "role" in value)


def role_of(message: dict[str, Any]) -> str:
    return str(message.get("role") or message.get("type"))


def text_of(message: dict[str, Any]) -> str:
    """Content is a string, or a list of strings and blocks, of which only some are text."""
    content = message["content"]
    blocks = content if isinstance(content, list) else [content]
    texts = (
        block.get("text") if isinstance(block, dict) and block.get("type") == "text" else block for block in blocks
    )
    return "".join(text for text in texts if isinstance(text, str))


def last_reply(output: Any) -> str:
    """The text of the message that ends a graph's output, unless that is the user's own."""
    match output:
        case {"messages": [*_, last]} if is_message(last) and role_of(last) not in ("human", "user"):
            return text_of(last)
    return ""
