"""Routes a request to the partition that holds its session or its run."""

import re
from collections.abc import Awaitable
from typing import Any

from stepwell._config.settings import RetentionSettings
from stepwell._redis.database import Database, escape
from stepwell._wire.ids import check_id, partition_of, partition_of_run
from stepwell.errors import DataLost, LeaseLost, RunNotFound, SessionBusy, SessionNotFound
from stepwell.v1.checkpoint_pb2 import Lease, SessionRef
from stepwell.v1.run_state_pb2 import RunRef

RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# What a failover must not take back, under `redis_replicas`. A lost epoch would be given to a second writer, and a lost
# checkpoint would give its tasks new ids, under which the journal would let their writes run again.
_REPLICATED = {"accept_run", "start_child", "requeue_run", "stop_run", "claim_run", "open_session", "commit"}
_REPLICATED |= {"begin_deletion", "erase_session"}
_CHECKED_FOR_LOSS = {"accept_run", "open_session", "create_session", "write_attributes", "list_checkpoints"}
"""These scripts would take a session that Redis has lost for a new or an empty one, so they check for that first."""


class PartitionRouter:
    """Runs a script in the partition of a session or a run, and turns its common refusals into errors.

    The script gets `tenant`, and `session` or `run`, among its arguments. One that is None is nil in Lua.
    """

    def __init__(self, database: Database, retention: RetentionSettings) -> None:
        self.database = database
        self.retention_args = {"events_ms": milliseconds(retention.events), "feed_entries": retention.feed_entries}
        """The arguments that any script needs if it can end a run or add to the feed."""

    async def on_session(self, script: str, ref: SessionRef | Lease, /, **args: Any) -> Any:
        """Run a script for a session. Raises DataLost if Redis has lost part of it, or may have."""
        tenant, session_id = ref.tenant, check_id("session_id", ref.session_id, required=True)
        partition = partition_of(tenant, session_id)
        names = {"tenant": escape(tenant), "session": escape(session_id), "checks_parts": script in _CHECKED_FOR_LOSS}
        reply = await self._run(script, partition, **names, **self.retention_args, **args)
        if reply == [b"damaged"]:
            raise DataLost(f"Redis has lost part of session {session_id!r}; restore a backup, or delete the session")
        if reply == [b"doubtful"]:
            raise DataLost(
                f"Redis has evicted keys, and session {session_id!r} may have been among them; restore a backup, or "
                "restart the state service to accept the loss"
            )
        return reply

    async def on_run(self, script: str, ref: RunRef, /, **args: Any) -> Any:
        """Run a script for a run. Raises RunNotFound where the script replies nil."""
        reply = RUN_ID.fullmatch(ref.run_id) and await self._run(
            script,
            partition_of_run(ref.run_id),
            tenant=escape(ref.tenant),
            run=ref.run_id,
            **self.retention_args,
            **args,
        )
        if reply is None:
            raise RunNotFound(f"no run {ref.run_id[:80]!r}")
        return reply

    async def on_lease(self, script: str, lease: Lease, /, **args: Any) -> Any:
        """Run a script for the holder of a lease. Raises LeaseLost where the script replies nil."""
        reply = await self.on_session(script, lease, epoch=lease.epoch, run=escape(lease.run_id), **args)
        if reply is None:
            raise LeaseLost(f"epoch {lease.epoch} can no longer write to session {lease.session_id!r}")
        return reply

    def _run(self, script: str, partition: int, /, **args: Any) -> Awaitable[Any]:
        run = self.database.replicated_script if script in _REPLICATED else self.database.script
        return run(script, partition, **args)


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
