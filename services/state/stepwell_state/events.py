"""Stores many runs' streamed events at once, and registers those who wait for a session's."""

from collections import defaultdict

from stepwell._redis.database import Database, escape
from stepwell._wire.ids import check_id, partition_of
from stepwell.errors import InvalidArgument
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.run_state_pb2 import AppendEventsRequest, AppendEventsResponse

_FIELDS = ["lease", "number", "events"]
_FOLLOWING_MS = 30_000


async def append_events(database: Database, request: AppendEventsRequest) -> AppendEventsResponse:
    commits, partitions = defaultdict[int, list[object]](list), []
    for commit in request.commits:
        if [field.name for field, _ in commit.ListFields()] != _FIELDS or commit.number < 1:
            raise InvalidArgument("each of these commits has a lease, a number from 1 and events, and nothing else")
        lease, events = commit.lease, [event.SerializeToString() for event in commit.events]
        tenant, session_id = lease.tenant, lease.session_id
        partitions.append(partition := partition_of(tenant, session_id))
        commits[partition].append(
            (escape(tenant), escape(session_id), lease.epoch, escape(lease.run_id), commit.number, events)
        )
    # A watcher may see these events, so a failover must not take them back.
    replies = await database.script_across("append_events", commits, replicated=True)
    return AppendEventsResponse(first_sequences=[replies[partition].pop(0) for partition in partitions])


async def follow_session(database: Database, ref: SessionRef, holder: str) -> None:
    """Do this before the session is read, so that no change falls between the two."""
    session_id = check_id("session_id", ref.session_id, required=True)
    name, partition = f"{escape(ref.tenant)} {escape(session_id)}", partition_of(ref.tenant, session_id)
    await database.script("follow_session", partition, name=name, follower=holder, ms=_FOLLOWING_MS)
