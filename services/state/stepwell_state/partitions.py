"""Routes a request to the partition that holds its session or its run, or to the session's copy in SQL."""

import functools
import re
from collections.abc import Awaitable
from typing import Any

from sqlalchemy import select

from stepwell._archive.archive import Archive
from stepwell._config.checkpointer import TtlSettings
from stepwell._config.settings import RetentionSettings
from stepwell._redis.database import escape
from stepwell._wire.ids import check_id, partition_of, partition_of_run
from stepwell._wire.ttl import ttl_in_minutes
from stepwell.errors import DataLost, LeaseLost, RunNotFound, SessionBusy, SessionNotFound
from stepwell.v1.checkpoint_pb2 import Lease, SessionRef
from stepwell.v1.run_state_pb2 import RunRef
from stepwell_state import records
from stepwell_state.archived import READERS
from stepwell_state.index_rows import run_key
from stepwell_state.tables import RUNS

RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# What a failover must not take back, under `redis_replicas`. A lost epoch would be given to a second writer, and a lost
# checkpoint would give its tasks new ids, under which the journal would let their writes run again.
_REPLICATED = {"accept_run", "start_child", "requeue_run", "stop_run", "claim_run", "open_session", "commit"}
_REPLICATED |= {"begin_deletion", "erase_session", "create_session", "begin_pruning", "remove_run", "set_push_config"}
_CHECKED_FOR_LOSS = {"accept_run", "open_session", "create_session", "write_attributes", "list_checkpoints"}
_CHECKED_FOR_LOSS |= {"begin_pruning"}
"""These scripts would take a session that Redis has lost for a new or an empty one, so they check for that first."""
_DELETING = {"begin_deletion", "expire_session"}


class PartitionRouter:
    """Runs a script in the partition of a session or a run, and turns its common refusals into errors.

    The script gets `tenant`, and `session` or `run`, among its arguments. One that is None is nil in Lua. Callers
    cannot tell whether the session was archived, except that they get Unavailable while SQL is down.
    """

    def __init__(self, archive: Archive, retention: RetentionSettings, ttl: TtlSettings) -> None:
        self.archive = archive
        self.database = archive.redis
        self.retention_args: dict[str, Any] = {
            "events_ms": milliseconds(retention.events),
            "feed_entries": retention.feed_entries,
        }
        """The arguments that any script needs if it can end a run, add to the feed, or make a session."""
        if ttl.default_ttl:
            self.retention_args["default_ttl"] = records.ttl_fields(ttl_in_minutes(ttl.default_ttl, ttl.strategy))

    async def on_session(self, script: str, ref: SessionRef | Lease, /, **args: Any) -> Any:
        """Run a script for a session. Raises DataLost if part of it is lost."""
        tenant, session_id = ref.tenant, check_id("session_id", ref.session_id, required=True)
        partition, reader = partition_of(tenant, session_id), READERS.get(script)
        args |= {"tenant": escape(tenant), "session": escape(session_id), "checks_parts": script in _CHECKED_FOR_LOSS}
        reply = await self.archive.follow(
            partition,
            lambda: self._run(script, partition, args),
            functools.partial(reader, args) if reader else None,
            deletes=script in _DELETING,
        )
        if reply == [b"damaged"]:
            raise DataLost(
                f"Redis has lost session {session_id!r}, or part of it; restore a backup, or delete the session"
            )
        return reply

    async def on_run(self, script: str, ref: RunRef, /, *, only_live: bool = False, **args: Any) -> Any:
        """Run a script for a run. Raises RunNotFound where the script replies nil.

        Only the index leads from a run to its archived session. `only_live` is for a run that cannot be final.
        """
        reply = None
        if RUN_ID.fullmatch(ref.run_id):
            args |= {"tenant": escape(ref.tenant), "run": ref.run_id}
            reply = await self._run(script, partition_of_run(ref.run_id), args)
            if reply is None and not only_live and (session := await self._session_of(ref)):
                reply = await self.on_session(script, session, **args)
        if reply is None:
            raise RunNotFound(f"no run {ref.run_id[:80]!r}")
        return reply

    async def on_lease(self, script: str, lease: Lease, /, **args: Any) -> Any:
        """Run a script for the holder of a lease. Raises LeaseLost where the script replies nil."""
        reply = await self.on_session(script, lease, epoch=lease.epoch, run=escape(lease.run_id), **args)
        if reply is None:
            raise LeaseLost(f"epoch {lease.epoch} can no longer write to session {lease.session_id!r}")
        return reply

    def _run(self, script: str, partition: int, args: dict[str, Any]) -> Awaitable[Any]:
        run = self.database.replicated_script if script in _REPLICATED else self.database.script
        return run(script, partition, **self.retention_args, **args)

    async def _session_of(self, ref: RunRef) -> SessionRef | None:
        rows = await self.archive.sql.fetch(select(RUNS.c.view).where(RUNS.c.key == run_key(ref.tenant, ref.run_id)))
        return SessionRef(tenant=ref.tenant, session_id=records.to_run(rows[0].view).run.session_id) if rows else None


def milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))


def refuse_if_busy(session_id: str, reply: list[Any]) -> None:
    if reply[0] == b"deleting":
        raise SessionBusy(f"session {session_id!r} is being deleted; try again when it is gone")
    if reply[0] == b"busy":
        raise SessionBusy(f"session {session_id!r} is busy with run {reply[1].decode()}; wait for it, or cancel it")


def no_session(id: str) -> SessionNotFound:
    """Return the error for a missing session. Another user's session is refused in the same words as a missing one."""
    return SessionNotFound(f"no session {id[:256]!r}")
