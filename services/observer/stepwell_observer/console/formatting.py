"""Formats numbers, times and states as text."""

import time
from datetime import UTC, datetime
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from stepwell._wire.names import name_of, node_path
from stepwell.v1 import run_pb2
from stepwell.v1.trace_pb2 import Step

FINAL = (run_pb2.RUN_STATE_SUCCEEDED, run_pb2.RUN_STATE_FAILED, run_pb2.RUN_STATE_CANCELLED)


def word(message: Message, field: str) -> str:
    """Return an enum field in lower case, such as "outcome unknown".

    It is empty if it is unset, or newer than this code.
    """
    enum: Any = message.DESCRIPTOR.fields_by_name[field].enum_type
    return name_of(enum, getattr(message, field)).lower().replace("_", " ")


def status(run: run_pb2.Run) -> str:
    """Return the words that qualify a run's state, such as "waiting for a model"."""
    if activity := word(run, "activity"):
        return activity if run.activity == run_pb2.RUN_ACTIVITY_OVERDUE else f"waiting for a {activity}"
    return "behind another run" if run.blocked_by_run_id else word(run, "reason")


def seconds(value: Timestamp | Duration) -> float:
    return value.seconds + value.nanos / 1e9


def elapsed(run: run_pb2.Run) -> float:
    return (seconds(run.update_time) if run.state in FINAL else time.time()) - seconds(run.create_time)


def tokens(run: run_pb2.Run) -> int:
    return run.usage.total_tokens + run.child_tokens


def usd(run: run_pb2.Run) -> float:
    return run.usage.usd + run.child_usd


def duration(seconds: float) -> str:
    if seconds < 0.0095:
        return f"{seconds * 1000:.1f} ms" if seconds > 0 else "0 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days} d {hours} h" if days else f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"


def moment(value: Timestamp) -> datetime:
    return value.ToDatetime(UTC)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(usd: float) -> str:
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:,.4f}" if 0 < usd < 1 else f"${usd:,.2f}"


def sentence(text: str) -> str:
    initial = text[:1].upper() if text.partition(" ")[0].isalpha() else text[:1]
    return initial + text[1:] + ("" if text.endswith((".", "?")) else ".")


def path(step: Step) -> str:
    return node_path(step.namespace, step.node)
