"""Keeps a large message from stalling the scheduler. Protobuf's values are converted in Python, one at a time."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from google.protobuf.message import Message

from stepwell.errors import InputTooLarge

T = TypeVar("T")

MAX_VALUES = 50_000
_MAX_INLINE_BYTES = 8 * 2**10


def check_values(request: Message | dict[str, Any]) -> None:
    """Count the items of a request's lists and objects, and stop at the first that is too many."""
    count, unseen = 0, list[Any]([request])
    while unseen:
        if isinstance(one := unseen.pop(), Message):
            unseen += (value for _, value in one.ListFields())
        elif isinstance(one, Collection) and not isinstance(one, str | bytes):
            if (count := count + len(one)) > MAX_VALUES:
                raise InputTooLarge(
                    f"the request has more than {MAX_VALUES:,} values; send large data as a raw application/json part"
                )
            unseen += one.values() if isinstance(one, Mapping) else one


async def convert(size: int, function: Callable[..., T], *args: Any) -> T:
    """Call a function on so many bytes: in a thread, unless they are few."""
    return function(*args) if size <= _MAX_INLINE_BYTES else await asyncio.to_thread(function, *args)
