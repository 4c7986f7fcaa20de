"""Durations and sizes as people write them."""

import re
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, Field

_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}


def parse_duration(value: object) -> float:
    """Return the seconds in a number, or in text such as "250ms", "10s", "5m", "2h" or "30d"."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|)", str(value).strip().lower())
    if not match:
        raise ValueError(f'{value!r} is not a duration; write one such as "250ms", "10s", "5m", "2h" or "30d"')
    return float(match[1]) * _SECONDS[match[2]]


Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, le=100 * 365 * 86400)]
Size = Annotated[ByteSize, Field(gt=0)]
