"""How many tokens a request holds, before its provider has said.

No provider's tokenizer is used: most are not public, and one would cost more than the rest of the step.
"""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import orjson
from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from stepwell_scheduler.calls.model_call import ModelCall, model_name
from stepwell_scheduler.storage.session_cache import SessionCache

_CHARACTERS_A_TOKEN = 4
_MESSAGE_TOKENS = 3
_MEDIA_TOKENS = 1000
_MEDIA = frozenset({"image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file"})
_SENT_OPTIONS = ("tools", "functions", "response_format", "text_format", "system", "instructions")
# Beyond these, a provider has cut the request short or added searches of its own, which says little of the next.
_LEAST_RATIO, _GREATEST_RATIO = 0.5, 4.0

_reports: WeakKeyDictionary[SessionCache, dict[str, tuple[float, float]]] = WeakKeyDictionary()
"""For each warm session and model, the count of its last request, and the provider's figure divided by that."""


def estimate_request(call: ModelCall, messages: Sequence[BaseMessage] | None = None) -> int:
    """Give the input tokens of a call, tool schemas included; or of the same call with other messages."""
    counted = _count_input(call) if messages is None else _count_request(call, messages)
    last, ratio = _reports.get(call.run.checkpoints.cache, {}).get(model_name(call.model, call.options), (0, 1))
    # A small request's ratio is mostly the provider's fixed overhead, so it holds only in part for what is new.
    return math.ceil(min(counted, last) * ratio + max(counted - last, 0) * min(max(ratio, 1), 1.5))


def correct_estimates(call: ModelCall, input_tokens: int) -> None:
    """Learn from what the provider has reported for this call."""
    if counted := _count_input(call):
        ratio = min(max(input_tokens / counted, _LEAST_RATIO), _GREATEST_RATIO)
        _reports.setdefault(call.run.checkpoints.cache, {})[model_name(call.model, call.options)] = counted, ratio


def count_messages(messages: Sequence[BaseMessage]) -> float:
    total = float(_MESSAGE_TOKENS * len(messages))
    for message in messages:
        # Through the dict, since pydantic is slow to say that an attribute is missing.
        content = (fields := message.__dict__)["content"]
        total += count_text(content) if isinstance(content, str) else sum(map(_count_block, content))
        for asked in fields.get("tool_calls") or ():
            total += _count_json((asked["name"], asked["args"]))
    return total


def count_text(text: str) -> float:
    """Each byte of UTF-8 past a character's first adds 3/8, so that a Chinese character is one token."""
    count = len(text) / _CHARACTERS_A_TOKEN
    return count if text.isascii() else count + (len(text.encode(errors="replace")) - len(text)) * 3 / 8


def _count_input(call: ModelCall) -> float:
    if call.counted[0] is not call.input:
        call.counted = call.input, _count_request(call, call.input)
    return call.counted[1]


def _count_request(call: ModelCall, messages: Sequence[BaseMessage]) -> float:
    return count_messages(messages) + sum(_count_json(sent) for key in _SENT_OPTIONS if (sent := call.options.get(key)))


def _count_block(block: str | dict[str, Any]) -> float:
    if isinstance(block, str):
        return count_text(block)
    if block.get("type") in ("tool_use", "tool_call", "function_call"):
        return 0  # The message's `tool_calls` repeats it.
    if isinstance(text := block.get("text"), str):
        return count_text(text)
    encoded = isinstance(source := block.get("source"), dict) and source.get("type") == "base64"
    return _MEDIA_TOKENS if encoded or block.get("type") in _MEDIA else _count_json(block)


def _count_json(value: object) -> float:
    try:
        return count_text(orjson.dumps(value, default=_as_schema).decode())
    except TypeError:
        return count_text(repr(value))


def _as_schema(value: object) -> object:
    return value.model_json_schema() if isinstance(value, type) and issubclass(value, BaseModel) else repr(value)
