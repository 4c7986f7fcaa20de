"""Makes each checkpoint's id sort after all that this process has read, whatever the clocks say.

A session's latest checkpoint is the one with the highest id, and LangGraph makes an id from the time. It never goes
below the last that it made, so raising that mark turns its clock into a hybrid logical one.
"""

import contextlib
import threading
import uuid
from typing import Any

from langgraph.checkpoint import base
from langgraph.checkpoint.base import id as source
from langgraph.pregel import _checkpoint

_lock = threading.Lock()


def new_id(*args: Any, **options: Any) -> uuid.UUID:
    with _lock:
        return source.uuid6(*args, **options)


def observe_id(id: str) -> None:
    with contextlib.suppress(ValueError), _lock:
        if (parsed := source.UUID(id)).version == 6:
            source._last_v6_timestamp = max(source._last_v6_timestamp or 0, parsed.time)  # type: ignore[assignment]


def instrument_ids() -> None:
    for module in (base, _checkpoint):
        vars(module)["uuid6"] = new_id
