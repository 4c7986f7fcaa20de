"""The write calls that a session's graph has forgotten by going back, which it could now repeat.

Each root checkpoint carries the list. The first run to inherit it signs the write with its id, since only that run
redoes the work that was undone. For a later run, a journalled result would be stale.
"""

from collections.abc import Iterable
from typing import NamedTuple

from stepwell.v1 import tool_pb2
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint, StoredWrite
from stepwell.v1.journal_pb2 import JournalEntry
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.records import FORGOTTEN, last_write

_MAY_HAVE_HAPPENED = (
    tool_pb2.TOOL_CALL_STATE_RUNNING,
    tool_pb2.TOOL_CALL_STATE_FINISHED,
    tool_pb2.TOOL_CALL_STATE_UNKNOWN,
)


class ForgottenCall(NamedTuple):
    """A write call that has happened, and that the graph's state no longer shows."""

    id: str
    tool: str
    fresh: bool
    """The same call may get this one's result."""


def may_have_written(entry: JournalEntry) -> bool:
    return entry.call.effect != tool_pb2.TOOL_EFFECT_READ and entry.call.state in _MAY_HAVE_HAPPENED


async def read_forgotten(
    checkpoints: CheckpointReader, record: StoredCheckpoint | None, run_id: str
) -> list[ForgottenCall]:
    """Give the list as the given run sees it."""
    for write in last_write(record, FORGOTTEN):
        (calls,) = await checkpoints.decode([write.value])
        return [ForgottenCall(id, tool, fresh and write.task_id in ("", run_id)) for id, tool, fresh in calls]
    return []


def write_forgotten(checkpoints: CheckpointReader, calls: Iterable[ForgottenCall]) -> StoredWrite:
    return StoredWrite(channel=FORGOTTEN, value=checkpoints.cache.values.encode([list(call) for call in calls]))


def sign_forgotten(record: StoredCheckpoint, run_id: str) -> None:
    for write in last_write(record, FORGOTTEN):
        write.task_id = write.task_id or run_id
