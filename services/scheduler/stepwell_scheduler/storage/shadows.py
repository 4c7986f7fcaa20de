"""Remembers what has been worked out about a message, for as long as the message stays as it was."""

import operator
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeGuard

import orjson
from langchain_core.messages import BaseMessage

from stepwell_scheduler import plain

_TEXTS = frozenset({str, bytes, type(None)})
_NUMBERS = frozenset({int, float, bool})
_COUNTS = frozenset({"usage_metadata", "token_usage", "usage"})
"""A provider's counts of tokens, which are most of a conversation's numbers, and are only ever integers."""
_OVERHEAD_BYTES = 4000
"""A message object and its copy, without their text."""
_STATE_OF = operator.attrgetter("__dict__", "__pydantic_extra__")
_COPY_OF = operator.attrgetter("copy")


@dataclass(slots=True, eq=False)
class Shadow:
    """A copy of one message's fields, with its serialised forms, which hold for as long as the two agree."""

    message: weakref.ref[BaseMessage]
    """Weak, or a graph that copies its conversation at each step would keep every copy."""
    copy: tuple[dict[str, Any], dict[str, Any] | None] | None
    """Its declared fields and its extra ones, or None if they hold more than plain data."""
    weight: int = 0
    """Its part of `Shadows.size`."""
    ref: bytes = b""
    size: int = 0
    """Of its stored form."""
    payload: bytes = b""
    """Its stored form, from when a model's reply is kept for replay until the tree holds it."""
    json: bytes = b""
    trace_ref: bytes = b""
    prompt_hash: str = ""
    """Of what a model is sent of it."""

    def fits(self, message: BaseMessage) -> bool:
        """Compare the fields, since identity would miss a message that a node edited in place."""
        return bool(_STATE_OF(message) == self.copy)

    def unchanged(self) -> BaseMessage | None:
        """Give the message, if it still exists and is as it was."""
        message = self.message()
        return message if message is not None and self.fits(message) else None


class Shadows:
    """Keeps a shadow of each live message of a session, so that a message is serialised only once."""

    def __init__(self) -> None:
        self.size = 0
        self._by_identity: dict[int, Shadow] = {}

    def of(self, message: BaseMessage) -> Shadow:
        shadow = self._by_identity.get(identity := id(message))
        if shadow is not None and shadow.fits(message):
            return shadow
        self._forget(identity)
        try:
            copy = _copy(message.__dict__), _copy(message.__pydantic_extra__)
        except (TypeError, RecursionError):
            return Shadow(weakref.ref(message), None)
        shadow = Shadow(weakref.ref(message, lambda _: self._forget(identity)), copy)
        self._by_identity[identity] = shadow
        self._weigh(shadow, _OVERHEAD_BYTES + len(message.content))
        return shadow

    def of_all(self, value: object) -> list[Shadow] | None:
        """Give a list's shadows, or None unless all are messages.

        Each step passes over the whole conversation, so the known messages are compared in one native pass.
        """
        if type(value) is not list or (value and not is_message(value[0])):
            return None
        shadows: list[Any] = list(map(self._by_identity.get, map(id, value)))
        known = shadows.index(None) if None in shadows else len(shadows)
        if not all_fit(value[:known], shadows):
            known = 0
        if not all(map(is_message, rest := value[known:])):
            return None
        shadows[known:] = map(self.of, rest)
        return shadows

    def json_of(self, shadow: Shadow) -> bytes:
        if not shadow.json:
            shadow.json = plain.to_json(shadow.message())
            if shadow.weight:
                self._weigh(shadow, len(shadow.json))
        return shadow.json

    def to_json(self, value: object) -> bytes:
        if type(value) is dict:
            value = {key: self._joined(item) for key, item in value.items()}
        return plain.to_json(value, self._simplify)

    def _weigh(self, shadow: Shadow, size: int) -> None:
        shadow.weight += size
        self.size += size

    def _forget(self, identity: int) -> None:
        if shadow := self._by_identity.pop(identity, None):
            self._weigh(shadow, -shadow.weight)

    def _joined(self, value: object) -> object:
        shadows = self.of_all(value)
        return (
            orjson.Fragment(b"[%b]" % b",".join([one.json or self.json_of(one) for one in shadows]))
            if shadows
            else value
        )

    def _simplify(self, value: object) -> Any:
        return orjson.Fragment(self.json_of(self.of(value))) if is_message(value) else plain.simplify(value)


def all_fit(messages: Iterable[BaseMessage], shadows: Iterable[Shadow]) -> bool:
    return all(map(operator.eq, map(_STATE_OF, messages), map(_COPY_OF, shadows)))


def is_message(value: object) -> TypeGuard[BaseMessage]:
    """`isinstance` is slow with pydantic's metaclass."""
    return BaseMessage in type(value).__mro__


class _Number:
    """Equals only a number of the same type, since `1 == True == 1.0` would hide a change from one to another."""

    __slots__ = ("_value",)

    def __init__(self, value: float) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return other is self._value or (type(other) is type(self._value) and other == self._value)


def _copy(value: Any, is_count: bool = False) -> Any:
    """Raises TypeError for an object whose changes a comparison might not show."""
    kind = type(value)
    if kind is dict:
        if not value:
            return {}
        return {
            key: item if type(item) in _TEXTS else _copy(item, is_count or key in _COUNTS)
            for key, item in value.items()
        }
    if kind is list:
        return list(map(_copy, value))
    if kind in _TEXTS or (is_count and kind is int):
        return value
    if kind in _NUMBERS:
        return _Number(value)
    raise TypeError(kind)
