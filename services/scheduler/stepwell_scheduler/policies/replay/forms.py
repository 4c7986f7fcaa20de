"""What makes two model calls the same request, and the form in which a reply is stored."""

import re
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from stepwell._wire.ids import digest
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell_scheduler import plain
from stepwell_scheduler.calls import exact, outcomes
from stepwell_scheduler.calls.identity import BATCH_PLACES
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.storage.shadows import Shadow, Shadows
from stepwell_scheduler.storage.values import join_packed, pack, unpack

_UNSENT_FIELDS = frozenset({"id", "artifact", "response_metadata", "usage_metadata"})
"""These are no part of a prompt, and a message that its node makes anew gets a new id."""
_MADE_UP_ID = re.compile(r'"id":"lc_[0-9a-f-]{36}"')
"""LangChain gives one to each block of content that it makes."""
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def request_of(call: ModelCall) -> str:
    """Give a text that is equal for equal requests, in any process. A message is hashed once in its life."""
    asked = call.input
    if shadows := call.run.checkpoints.cache.values.shadows.of_all(asked):
        asked = "".join([shadow.prompt_hash or _hash_prompt(shadow) for shadow in shadows])
    return _to_json([call.site.node, BATCH_PLACES.get(), call.relayed, _settings_of(call), call.options, asked])


def to_bytes(replies: list[BaseMessage], shadows: Shadows) -> bytes | None:
    """Give None for replies that cannot be stored. The checkpoint of an unchanged reply takes the same bytes."""
    try:
        if not all(map(exact.is_ordinary, replies)):
            return pack(exact.encode(list(replies)))
        for reply, payload in zip(replies, payloads := list(map(pack, replies)), strict=True):
            shadows.of(reply).payload = payload
        return join_packed(payloads)
    except (exact.Unrestorable, TypeError):
        pass
    # A structured output whose class was made inside its node. LangChain's parser makes it again from its fields.
    try:
        return pack(exact.encode([type(one)(**one.model_dump(warnings=False)) for one in replies]))
    except (exact.Unrestorable, TypeError, ValueError):
        return None


def failure_to_bytes(error: Exception) -> bytes:
    return pack(outcomes.of_exception(error).exception)


def from_bytes(data: bytes) -> list[BaseMessage] | Exception:
    """Give what a call returned or raised. There are no replies if a class in them has gone since."""
    stored = unpack(data)
    try:
        if isinstance(stored, bytes):
            outcomes.restore(CallOutcome(exception=stored), None)
        return list(exact.decode(stored))
    except exact.Unrestorable:
        return []
    except Exception as error:
        return error


def _hash_prompt(shadow: Shadow) -> str:
    message: Any = shadow.message()
    fields = vars(message) | (message.__pydantic_extra__ or {})
    for name in _UNSENT_FIELDS:
        fields.pop(name, None)
    shadow.prompt_hash = digest(_MADE_UP_ID.sub("", _to_json(fields))).hex()
    return shadow.prompt_hash


def _settings_of(call: ModelCall) -> Any:
    """What a tracer is told of a model leaves out some of what it sends, such as `top_p` and `reasoning_effort`."""
    return call.describe_model(), call.model.asdict() if isinstance(call.model, BaseChatModel) else None


def _to_json(value: Any) -> str:
    return plain.to_json(value, _simplify, sort=True).decode()


def _simplify(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(map(_to_json, value))
    try:
        return plain.simplify_known(value)
    except TypeError:
        return _ADDRESS.sub("", str(value))
