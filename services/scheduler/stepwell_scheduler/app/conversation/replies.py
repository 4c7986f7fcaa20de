"""What a run that has ended replies, as text and as data."""

import json
from typing import Any, NamedTuple

from stepwell.v1 import run_pb2
from stepwell.v1.run_pb2 import Run
from stepwell_scheduler.app.end_users.keys import MESSAGES

_AI = ("ai", "assistant", "AIMessageChunk")
_USER = ("human", "user")


class Reply(NamedTuple):
    """The outcome of a run that has succeeded."""

    text: str
    """A chat's answer in this turn, or an output that is one string. Any other output has none."""
    data: Any
    """The output without a chat's messages, which are the whole session's. None if that leaves nothing."""
    content: list[dict[str, Any]]
    """The answer's content blocks that are not text, such as images, as the message has them."""


def reply_of(run: Run) -> Reply:
    """Takes a run from `Runs.get`, `wait` or `watch`, which have put its output through the caller's `View`."""
    output = json.loads(run.output_json or "null")
    if isinstance(output, str):
        return Reply(output, None, [])
    if _speaker(output) in _AI:
        messages, data = [output], None
    elif isinstance(output, list) and all(map(_speaker, output)) and any(_speaker(one) in _AI for one in output):
        messages, data = output, None
    elif isinstance(output, dict) and isinstance(output.get(MESSAGES), list):
        messages, data = output.pop(MESSAGES), output or None
    else:
        return Reply("", output, [])
    # What was said before the user's last message answered an earlier turn.
    last = next((one for one in reversed(messages) if _speaker(one) in (*_AI, *_USER)), None)
    content = (last["content"] if isinstance(last, dict) else last[1]) if last and _speaker(last) in _AI else ""
    blocks = content if isinstance(content, list) else []
    return Reply(text_of(content), data, [one for one in blocks if _kind_of(one) not in (None, "text")])


def text_of(content: Any) -> str:
    """Give the text of a message's content, without its reasoning or its tool calls."""
    blocks = content if isinstance(content, list) else [content]
    texts = (one.get("text") if _kind_of(one) == "text" else one for one in blocks)
    return "".join(text for text in texts if isinstance(text, str))


def failure_of(run: Run) -> str:
    """Say why a run has failed, or that it was cancelled. An end user's run comes with its error redacted."""
    if run.state == run_pb2.RUN_STATE_CANCELLED:
        return "The run was cancelled."
    return f"The run failed with {run.error.type or 'an error'}: {run.error.message}".removesuffix(": ")


def _kind_of(block: Any) -> str | None:
    return kind if isinstance(block, dict) and isinstance(kind := block.get("type"), str) else None


def _speaker(message: Any) -> str | None:
    match message:
        case {"content": _, "role": str(role)} | {"content": _, "type": str(role)}:
            return role
        case [str(role), str() | list()] if role in (*_AI, *_USER):
            return role
    return None
