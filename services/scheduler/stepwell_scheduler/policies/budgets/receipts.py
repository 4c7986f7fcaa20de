"""Collects what providers themselves say that a try has used.

LangChain's reply is not enough for a bill. It leaves out tiers, searches and a stream's cache writes, and there is none
when a reply that was paid for fails to parse.
"""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from stepwell_scheduler.calls.call import CURRENT_CALL, Call

_Json = Mapping[str, Any]

_TERMS = ("service_tier", "speed", "inference_geo")
_VERTEX_TIERS = {"ON_DEMAND": "standard", "ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}
_WRITTEN = ("content", "text", "thinking", "reasoning", "reasoning_content", "partial_json", "arguments")


@dataclass(slots=True)
class Served:
    """What one response has said of itself so far, in its provider's words."""

    format: tuple[str, str] = "openai", "chat"
    """The provider and the flavour of API under which genai-prices knows the shape of `usage`."""
    model: str = ""
    usage: dict[str, Any] = field(default_factory=dict)
    terms: dict[str, str] = field(default_factory=dict)
    """The service tier, speed and region that served it."""
    web_searches: int = 0
    file_searches: int = 0
    written: int = 0
    """How many characters of text, reasoning and arguments it has had."""
    finished: bool = False

    def read(self, data: _Json) -> None:
        kind = data.get("type") or data.get("object") or ""
        if "choices" in data:
            self._read_chat(data)
        elif kind.startswith("response"):
            self._read_response(data if kind == "response" else data.get("response") or {})
            self.written += len(data["delta"]) if isinstance(data.get("delta"), str) else 0
        elif kind.startswith(("message", "content_block")):
            self._read_message(data.get("message") or data)
        elif "candidates" in data or "usageMetadata" in data:
            self._read_content(data)
        elif kind == "list" and "usage" in data:
            self.format, self.finished = ("openai", "embeddings"), True
            self._note(data)

    def _note(self, data: _Json) -> None:
        """A stream's later figures replace its earlier ones, and may leave some of those out."""
        usage = data.get("usage") or {}
        self.model = str(data.get("model") or self.model)
        self.usage |= {name: value for name, value in usage.items() if value is not None}
        self.terms |= terms_in(data) | terms_in(usage)

    def _read_chat(self, data: _Json) -> None:
        if data.get("usage") or not self.model:
            self._note(data)
        self.finished |= bool(data.get("usage")) and not any("delta" in choice for choice in data["choices"] or ())
        for choice in data["choices"] or ():
            part = choice.get("delta") or choice.get("message") or {}
            self.written += _length(part) + sum(_length(one.get("function")) for one in part.get("tool_calls") or ())
            self.finished |= bool(choice.get("finish_reason"))

    def _read_response(self, response: _Json) -> None:
        self.format = "openai", "responses"
        self._note(response)
        if output := response.get("output"):
            # Opening a page, or finding in one, is free.
            actions = [(one.get("action") or {}).get("type") for one in output if one["type"] == "web_search_call"]
            self.web_searches = sum(action in ("search", None) for action in actions)
            self.file_searches = sum(one["type"] == "file_search_call" for one in output)
        self.finished |= bool(response.get("usage")) or response.get("status") in ("completed", "incomplete")

    def _read_message(self, message: _Json) -> None:
        self.format, delta = ("anthropic", "default"), message.get("delta") or {}
        if "usage" in message:
            self._note(message)
        self.written += _length(delta)
        self.finished |= bool(message.get("stop_reason") or delta.get("stop_reason"))

    def _read_content(self, data: _Json) -> None:
        self.format, usage = ("google", "default"), data.get("usageMetadata") or {}
        if usage.get("cachedContentTokenCount", 0) > usage.get("promptTokenCount", 0):
            # With grounding, the count can cover the searches' own prompts, which says nothing of this one.
            usage = usage | {"cachedContentTokenCount": 0, "cacheTokensDetails": []}
        tier = _VERTEX_TIERS.get(usage.get("trafficType", "")) or usage.get("serviceTier")
        self._note({"model": data.get("modelVersion"), "usage": usage, "service_tier": tier})
        self.finished |= bool({"embedding", "embeddings", "blockReason"} & {*data, *(data.get("promptFeedback") or ())})
        for candidate in data.get("candidates") or ():
            self.written += sum(map(_length, (candidate.get("content") or {}).get("parts") or ()))
            self.finished |= bool(candidate.get("finishReason"))
            if queries := set(filter(None, (candidate.get("groundingMetadata") or {}).get("webSearchQueries") or ())):
                # Gemini 2 bills a prompt that searches, and later models bill each query.
                self.web_searches = 1 if "gemini-2" in self.model else len(queries)


def terms_in(settings: _Json) -> dict[str, str]:
    """Give the service tier, speed and region that a request or a response names."""
    return {name: getattr(value, "value", value) for name in _TERMS if isinstance(value := settings.get(name), str)}


def _length(part: _Json | None) -> int:
    return sum(len(text) for name in _WRITTEN if isinstance(text := (part or {}).get(name), str))


class Receipt:
    """The responses that one try of a call has had. A model that calls others inside itself can have several."""

    def __init__(self, call: Call) -> None:
        self.call_id = id(call)
        self._responses: dict[object, Served] = {}

    @property
    def responses(self) -> list[Served]:
        return [one for one in list(self._responses.values()) if one.finished or one.written or one.usage]

    def read(self, response: object, data: Any) -> None:
        """Take in a response's JSON, or one event of its stream. `response` is any key that tells it from others."""
        served = self._responses.get(response) or self._responses.setdefault(response, Served())
        # A server that only imitates a provider can send anything, and that must not fail the call here.
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            served.read(data)


_open = WeakKeyDictionary[Call, Receipt]()
"""It is weak, since the try of a stream that nobody closes ends only when it is collected."""
_LATEST: ContextVar[Receipt | None] = ContextVar("stepwell_receipt", default=None)


@contextlib.contextmanager
def collecting(call: Call) -> Iterator[None]:
    """Give the call's present try a receipt."""
    _LATEST.set(_open.setdefault(call, Receipt(call)))
    try:
        yield
    finally:
        _open.pop(call, None)


def receipt_of(call: Call) -> Receipt:
    return _open.get(call) or Receipt(call)


def current_receipt() -> Receipt | None:
    """Give the receipt of the try that runs this code, unless that has timed out and was left behind on its thread."""
    if (call := CURRENT_CALL.get()) is None:
        return None
    receipt, latest = _open.get(call), _LATEST.get()
    return None if latest and latest.call_id == id(call) and latest is not receipt else receipt
