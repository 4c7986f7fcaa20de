"""Cuts the middle out of what is too long."""

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from stepwell_scheduler.policies.budgets.estimates import count_messages, count_text
from stepwell_scheduler.policies.compaction.conversation import blocks_of

_MARKER_TOKENS = 20
_NOT_ATTACHED = ("text", "input_text", "tool_result")


def excerpt(text: str, tokens: float) -> str:
    if (size := count_text(text)) <= tokens:
        return text
    share = max(tokens - _MARKER_TOKENS, 0)
    length = int(len(text) * share / size)
    while True:
        head, tail = text[: length - length // 4], text[len(text) - length // 4 :]
        # Its ends can be denser than the text as a whole.
        if count_text(head + tail) <= share:
            return f"{head}\n[... {len(text) - length} characters cut, to fit the context window ...]\n{tail}"
        length = length * 4 // 5


def with_short_result(message: BaseMessage, tokens: float) -> BaseMessage:
    if not isinstance(message, ToolMessage) or count_messages([message]) <= tokens:
        return message
    return message.model_copy(update={"content": excerpt(without_attachments(message).text, tokens)})


def without_attachments(message: BaseMessage) -> BaseMessage:
    if not (count := attachments_in(message)):
        return message
    text = f"{message.text}\n[... {count} attachments cut, to fit the context window ...]"
    results = blocks_of(message, "tool_result")
    return message.model_copy(update={"content": [*results, {"type": "text", "text": text}] if results else text})


def attachments_in(message: BaseMessage) -> int:
    """Count the files, images and the like that a user or a tool has sent."""
    blocks = () if isinstance(message, AIMessage) or isinstance(message.content, str) else message.content
    return sum(isinstance(block, dict) and block.get("type") not in _NOT_ATTACHED for block in blocks)
