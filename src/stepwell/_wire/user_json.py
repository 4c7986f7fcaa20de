"""The JSON that users send: one parser, and one set of limits, for the SDK and the services."""

import json
import math
import re
from typing import Any

import orjson

from stepwell.errors import InputTooLarge, InvalidArgument

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 500_000
MAX_MESSAGES = 10_000
"""The most items in one list that is named `messages`. Each becomes an object of some kilobytes, however short its
text.
"""

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def check_size(field: str, text: str, limit: int = MAX_BYTES) -> str:
    size = len(text) if text.isascii() or len(text) > limit else len(text.encode(errors="replace"))
    if size > limit:
        raise InputTooLarge(f"{field} is over the limit of {limit:,} bytes; pass a reference to the data instead")
    return text


def parse(field: str, text: str, limit: int = MAX_BYTES) -> Any:
    """Read JSON text, and refuse what could not be stored in a checkpoint as it was sent."""
    check_size(field, text, limit)
    if _has_too_many_values(text):
        raise InputTooLarge(f"{field} has more than {MAX_VALUES:,} values; pass a reference to the data instead")
    try:
        # orjson would turn a very long integer into a float without a word.
        value = json.loads(text.removeprefix("\ufeff"), parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise _too_deep(field) from None
    except ValueError as error:
        raise InvalidArgument(f"{field} is not valid JSON: {error}") from None
    level = [value]
    for _ in range(MAX_DEPTH):
        conversations = (parent.get("messages") for parent in level if isinstance(parent, dict))
        if any(isinstance(one, list) and len(one) > MAX_MESSAGES for one in conversations):
            raise InputTooLarge(f"{field} has more than {MAX_MESSAGES:,} messages; send only the new ones")
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            break
    else:
        raise _too_deep(field)
    try:
        orjson.dumps(value)
    except TypeError as error:
        raise InvalidArgument(f"{field} cannot be stored: {error}") from None
    return value


def parse_object(field: str, text: str, limit: int = MAX_BYTES, *, example: str = "") -> dict[str, Any]:
    """Read as `parse` does, and refuse any value but an object."""
    if not isinstance(value := parse(field, text, limit), dict):
        raise InvalidArgument(f"{field} must be a JSON object" + (example and f", such as {example}"))
    return value


def _has_too_many_values(text: str) -> bool:
    """Count values without parsing, since each one in a list or an object follows a comma or the opening bracket."""
    if _separators(text) <= MAX_VALUES:
        return False
    # A key and its value are two strings.
    outside, strings = _STRING.subn("", text, count=2 * MAX_VALUES + 1)
    return strings > 2 * MAX_VALUES or _separators(outside) > MAX_VALUES


def _separators(text: str) -> int:
    return sum(map(text.count, ",[{"))


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


def _too_deep(field: str) -> InputTooLarge:
    return InputTooLarge(f"{field} is nested more than {MAX_DEPTH} levels deep; flatten it")
