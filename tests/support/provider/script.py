"""What a test's script is given, and what it can answer."""

import json
import re
from dataclasses import dataclass, field
from email.message import Message

from tests.support.provider.billing import Tokens


@dataclass
class HttpError(Exception):
    """A failure, which each format puts in its own words. 429 is a rate limit, and 503 or 529 an overload."""

    status: int
    message: str = "the script says so"
    code: str | None = None
    """In place of the code or type that the format has for the status, such as OpenAI's `insufficient_quota`."""
    headers: dict = field(default_factory=dict)


@dataclass
class Reply:
    """What the model answers, in no provider's format."""

    text: str | None = None
    tool_calls: list = field(default_factory=list)
    """Each is `{"name": ..., "args": {...}}`, as `tool_call` makes it, and may have an `id`, or `raw` arguments."""
    finish: str | None = None
    """Each format has its words for `length` and `content_filter`. Others go as they are: `MALFORMED_FUNCTION_CALL`."""
    breaks_off: bool = False
    """Its stream ends cleanly, with no finish reason."""
    error: HttpError | None = None
    """Its stream has status 200, and ends with this error. It is billed if it has any content. Whole, it just fails."""
    reasoning: str = ""
    silence: float = 0
    """Seconds for which the model thinks before it writes."""
    tokens: Tokens | None = None
    """What is reported and billed, in place of the provider's own count."""
    tier: str | None = None
    """The service tier or speed that serves it, in place of the one that was asked for."""


@dataclass
class Request:
    """One request to the provider."""

    api: str
    """One of chat_completions, responses, embeddings, messages, generate_content and embed_content."""
    model: str
    """The model that serves it. For Azure, that is the deployment's."""
    path: str
    headers: Message
    body: dict
    streamed: bool


class Messages(list):
    """A request's messages, input items or contents, as its format has them."""

    def __init__(self, messages, request):
        super().__init__(messages)
        self.request = request


def arguments_of(call):
    return call.get("raw") or json.dumps(call["args"])


def words(text):
    return re.findall(r"\S+\s*|\s+", text or "")


def fragments(arguments):
    return re.findall(r".{1,8}", arguments)


def named_event(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}"
