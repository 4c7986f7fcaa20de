"""Makes each checkpoint's id sort after all that this process has read, whatever the clocks say.

A session's latest checkpoint is the one with the highest id, and LangGraph makes an id from the time. Never going
below the highest time that has been seen turns that clock into a hybrid logical one.
"""

import contextlib
import threading
import uuid

from langgraph.checkpoint.base.id import UUID, uuid6

_lock = threading.Lock()
_highest_time = 0


def new_id(node: int | None = None, clock_seq: int | None = None) -> uuid.UUID:
    global _highest_time
    with _lock:
        made = uuid6(node, clock_seq)
        _highest_time = time = max(made_time := made.time, _highest_time + 1)
    if time == made_time:
        return made
    # A version 6 id holds the time's first 48 bits, the version, the time's last 12 bits, and 64 other bits.
    return UUID(int=(time >> 12) << 80 | (time & 0xFFF) << 64 | made.int % 2**64, version=6)


def observe_id(id: str) -> None:
    global _highest_time
    with contextlib.suppress(ValueError), _lock:
        if (parsed := UUID(id)).version == 6:
            _highest_time = max(_highest_time, parsed.time)
