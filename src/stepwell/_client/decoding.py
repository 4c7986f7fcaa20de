"""Converts protobuf replies to the SDK's result classes, by the names and types of their fields."""

import dataclasses
import functools
import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import orjson
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from stepwell._wire.names import numbers_of

T = TypeVar("T")
_Convert = Callable[[Any], Any]


def decode(result: type[T], message: Message) -> T:
    return result(*(read(message) for read in _readers(cast(type, result), message.DESCRIPTOR)))


@functools.cache
def _readers(result: type, descriptor: Descriptor) -> list[_Convert]:
    fields = {field.name.removesuffix("_json"): field for field in descriptor.fields}
    return [_reader(hint, fields.get(name) or fields[f"{name}_id"]) for name, hint in get_type_hints(result).items()]


def _reader(hint: Any, field: FieldDescriptor) -> _Convert:
    name, optional = field.name, isinstance(hint, UnionType)
    convert = _converter(get_args(hint)[0] if optional else hint, field)
    if optional and field.has_presence:
        return lambda message: convert(getattr(message, name)) if message.HasField(name) else None
    return lambda message: convert(getattr(message, name))


def _converter(hint: Any, field: FieldDescriptor) -> _Convert:
    if field.name.endswith("_json"):
        # orjson is faster, but would round an integer of over 64 bits. An output, which it wrote, has none.
        parse: _Convert = orjson.loads if field.name == "output_json" else json.loads
        return lambda text: parse(text) if text else None
    if container := get_origin(hint):
        convert = _converter(get_args(hint)[-1], field)
        if container is dict:
            return lambda items: {key: convert(items[key]) for key in sorted(items)}
        return lambda items: [convert(item) for item in items]
    if hint is datetime:
        return lambda timestamp: timestamp.ToDatetime(UTC)
    if hint is timedelta:
        return lambda duration: duration.ToTimedelta()
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return functools.partial(decode, hint)
    if field.enum_type and issubclass(hint, StrEnum):
        numbers = numbers_of(field.enum_type)
        return {numbers[member.lower()]: member for member in hint}.get
    return lambda value: value
