"""What a run that has ended replies, as text and as data."""

import json
from typing import Any, NamedTuple

from stepwell._messages import text_of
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
    contents = _answer_in(messages, is_structured=(data or {}).get("structured_response") is not None)
    blocks = (one for content in contents if isinstance(content, list) for one in content)
    text = "\n".join(filter(None, map(text_of, contents)))
    return Reply(text, data, [one for one in blocks if _kind_of(one) not in (None, "text")])


def failure_of(run: Run) -> str:
    """Say why a run has failed, or that it was cancelled. An end user's run comes with its error redacted."""
    if run.state == run_pb2.RUN_STATE_CANCELLED:
        return "The run was cancelled."
    return f"The run failed with {run.error.type or 'an error'}: {run.error.message}".removesuffix(": ")


def _answer_in(messages: list[Any], *, is_structured: bool) -> list[Any]:
    """Give the contents that end the turn: the model's last message, or the results of tools that return directly."""
    results: list[Any] = []
    for message in reversed(messages):
        if (speaker := _speaker(message)) == "tool":
            results.insert(0, message["content"])
        elif speaker in _AI and not results:
            return [message["content"] if isinstance(message, dict) else message[1]]
        # What was said before the user's last message answered an earlier turn.
        elif speaker in (*_AI, *_USER):
            break
    # The result of the call that carries a structured response only acknowledges it.
    return [] if is_structured else results


def _kind_of(block: Any) -> str | None:
    return kind if isinstance(block, dict) and isinstance(kind := block.get("type"), str) else None


def _speaker(message: Any) -> str | None:
    match message:
        case {"content": _, "role": str(role)} | {"content": _, "type": str(role)}:
            return role
        case [str(role), str() | list()] if role in (*_AI, *_USER):
            return role
    return None
