"""A graph's values and errors as plain JSON and text, for clients."""

import base64
import dataclasses
import math
import re
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, timedelta, tzinfo
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

import orjson
from langgraph.types import Send
from pydantic import BaseModel, SecretStr

from stepwell.v1.run_pb2 import RunError

_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
_MAX_DEPTH = 200
_MAX_ERROR_CHARACTERS = 16_000


def simplify(value: object) -> Any:
    """Take one step towards JSON, for a value that JSON has no form of. One of an unknown type becomes its `str`."""
    try:
        return simplify_known(value)
    except TypeError:
        return str(value)


def simplify_known(value: Any) -> Any:
    """Take that step to the form that LangGraph's server gives. Raises TypeError for a value that has none."""
    match value:
        case BaseModel():
            return value.model_dump(warnings=False)
        case Mapping():
            return dict(value)
        case tuple() if hasattr(value, "_asdict"):
            return value._asdict()
        case tuple() | set() | frozenset() | deque():
            return list(value)
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case Send():
            return {"node": value.node, "arg": value.arg}
        case SecretStr():
            return "**********"
        case timedelta():
            return value.total_seconds()
        case Decimal():
            return orjson.Fragment(str(value)) if value.is_finite() else None
        case re.Pattern():
            return value.pattern
        case PurePath() | UUID() | tzinfo() | IPv4Address() | IPv6Address() | IPv4Network() | IPv6Network():
            return str(value)
        case date():
            return value.isoformat()
    # The last is for the arrays that orjson leaves, such as a slice of one.
    for name in () if isinstance(value, type) else ("model_dump", "dict", "tolist"):
        if callable(method := getattr(type(value), name, None)):
            return method(value)
    raise TypeError(f"JSON has no form of a {type(value).__name__}")


def to_exact_json(value: object) -> bytes:
    """Raises TypeError where `to_json` would describe a part in words."""
    text = orjson.dumps(value, simplify_known, _OPTIONS)
    if b"null" in text and _has_no_number(value):
        raise TypeError("JSON has no form of NaN or infinity")
    return text


def _has_no_number(value: Any) -> bool:
    """Say whether it holds a number that orjson writes as null."""
    match value:
        case float() | Decimal():
            return not math.isfinite(value)
        case dict():
            return any(map(_has_no_number, value.values()))
        case list():
            return any(map(_has_no_number, value))
        case str() | int() | None:
            return False
    return _has_no_number(
        [getattr(value, one.name) for one in fields(value)] if is_dataclass(value) else simplify(value)
    )


def to_json(value: object, default: Callable[[Any], Any] = simplify, *, sort: bool = False) -> bytes:
    """Never fails: a part that JSON cannot hold, such as a cycle, becomes a string that describes it."""
    options = _OPTIONS | (orjson.OPT_SORT_KEYS if sort else 0)
    try:
        return orjson.dumps(value, default, options)
    except TypeError:
        return orjson.dumps(_tamed(value, ()), default, options)


def _tamed(value: Any, above: tuple[int, ...]) -> Any:
    if isinstance(value, str):
        return to_text(value)
    if id(value) in above or len(above) > _MAX_DEPTH:
        return "..."
    if isinstance(value, dict):
        return {to_text(str(key)): _tamed(item, (*above, id(value))) for key, item in value.items()}
    if isinstance(value, list):
        return [_tamed(item, (*above, id(value))) for item in value]
    try:
        return orjson.Fragment(orjson.dumps(value, option=_OPTIONS))
    except TypeError:
        return _tamed(
            vars(value) if dataclasses.is_dataclass(value) and hasattr(value, "__dict__") else simplify(value),
            (*above, id(value)),
        )


def to_text(text: str) -> str:
    """Protobuf refuses a lone surrogate."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def to_error(error: BaseException, *, with_traceback: bool = True) -> RunError:
    trace = "".join(traceback.format_exception(error)) if with_traceback else ""
    return RunError(
        type=type(error).__name__,
        message=to_text(str(error)[:_MAX_ERROR_CHARACTERS]),
        traceback=to_text(trace[-_MAX_ERROR_CHARACTERS:]),
    )
