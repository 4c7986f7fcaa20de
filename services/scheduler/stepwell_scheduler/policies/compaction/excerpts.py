"""Cuts the middle out of what is too long."""

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from stepwell_scheduler.policies.budgets.estimates import count_messages, count_text

_MARKER_TOKENS = 20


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
    note = f"\n[... {count} attachments cut, to fit the context window ...]"
    return message.model_copy(update={"content": message.text + note})


def attachments_in(message: BaseMessage) -> int:
    """Count the files, images and the like that a user or a tool has sent."""
    blocks = () if isinstance(message, AIMessage) or isinstance(message.content, str) else message.content
    return sum(isinstance(block, dict) and block.get("type") not in ("text", "input_text") for block in blocks)
