"""Converts callers' values to the fields of requests. What the server would refuse for its size is never sent."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration

from stepwell._wire import user_json
from stepwell._wire.names import numbers_of
from stepwell.errors import InputTooLarge, InvalidArgument


def to_json(field: str, value: Any) -> str:
    try:
        text = json.dumps(value, default=_dump_model, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise InputTooLarge(f"{field} is nested more than {user_json.MAX_DEPTH} levels deep; flatten it") from None
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{field} cannot be sent as JSON: {error}") from None
    user_json.parse(field, text)
    return text


def _dump_model(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"it holds a {type(value).__name__}; use JSON values, messages or pydantic models")
    return value.model_dump(mode="json")


def to_duration(field: str, seconds: float | None) -> Duration | None:
    if seconds is None:
        return None
    if not 0 <= seconds < timedelta(days=36500).total_seconds():
        raise InvalidArgument(f"{field} is {seconds}; give a number of seconds from 0 to 100 years")
    duration = Duration()
    duration.FromTimedelta(timedelta(seconds=seconds))
    return duration


def to_enum(field: str, enum: Any, word: str | None) -> Any:
    """Return the number of an enum value that is written without its prefix, in any case.

    None is the unspecified one.
    """
    if word is None:
        return 0
    if word.lower() not in (numbers := numbers_of(enum.DESCRIPTOR)):
        raise InvalidArgument(f"{field} is {word!r:.80}; choose from: {', '.join(numbers)}")
    return numbers[word.lower()]


def to_secrets(secrets: Mapping[str, str] | None) -> dict[str, str]:
    """Check that each secret is text. Protobuf's own error for a wrong value would quote it."""
    for name, value in (secrets or {}).items():
        if not isinstance(name, str) or not isinstance(value, str) or value.encode(errors="replace").decode() != value:
            raise InvalidArgument(f"the secret {name!r:.80} must have text as its name and as its value")
    return dict(secrets or {})
