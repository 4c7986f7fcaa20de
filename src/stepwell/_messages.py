"""Reads chat messages in their JSON form, LangChain's or OpenAI's, without LangChain."""

from typing import Any


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "content" in value and ("type" in value or "role" in value)


def text_of(content: Any) -> str:
    """Return the text of a message's content: a string, or a list of strings and blocks, of which some are text."""
    blocks = content if isinstance(content, list) else [content]
    texts = (one.get("text") if isinstance(one, dict) and one.get("type") == "text" else one for one in blocks)
    return "".join(text for text in texts if isinstance(text, str))
