"""Routes a script to a session's journal, wherever it is, and says when a journal may leave Redis."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stepwell._archive import mover
from stepwell._archive.archive import Archive
from stepwell._archive.keys import SessionName
from stepwell._redis.database import escape
from stepwell._wire.ids import partition_of, partition_of_run
from stepwell.errors import RunNotFound
from stepwell.v1 import checkpoint_pb2 as pb
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell_toolgateway.archived import READERS

if TYPE_CHECKING:
    from stepwell.v1.checkpoint_pb2_grpc import CheckpointServiceAsyncStub
    from stepwell.v1.run_state_pb2_grpc import RunStateServiceAsyncStub

_SOON_MS = 5000
# Less than a caller's own, so that the caller is told the cause.
_TIMEOUT_SECONDS = 5.0


class JournalRouter:
    """Runs the journal's scripts. Each gets `tenant`, and `session` or `run`, among its arguments."""

    def __init__(
        self, archive: Archive, runs: "RunStateServiceAsyncStub", sessions: "CheckpointServiceAsyncStub", hot: float
    ) -> None:
        self.archive = archive
        self.database = archive.redis
        self._runs = runs
        self._sessions = sessions
        hot_ms = max(1, round(1000 * hot))
        self._delays = {
            pb.SESSION_PLACE_ARCHIVED: mover.NOW,
            pb.SESSION_PLACE_IDLE: min(hot_ms, _SOON_MS),
            pb.SESSION_PLACE_BUSY: hot_ms,
            pb.SESSION_PLACE_UNSPECIFIED: mover.NEVER,
        }

    async def in_session(
        self, script: str, of: pb.Lease | pb.SessionRef, /, *, replicated: bool = False, **args: Any
    ) -> Any:
        run = self.database.replicated_script if replicated else self.database.script
        partition, reader = partition_of(of.tenant, of.session_id), READERS.get(script)
        args |= {"tenant": escape(of.tenant), "session": escape(of.session_id)}
        return await self.archive.follow(
            partition, lambda: run(script, partition, **args), functools.partial(reader, args) if reader else None
        )

    async def in_run(self, script: str, of: RunRef, /, **args: Any) -> Any:
        """Return None if the run does not exist. Only state can lead from a run to its archived journal."""
        partition, args["run"] = partition_of_run(of.run_id), escape(of.run_id)
        reply = await self.archive.follow(
            partition, lambda: self.database.script(script, partition, tenant=escape(of.tenant), **args)
        )
        if reply != [b"no_session"]:
            return reply
        try:
            run = (await self._runs.ReadRun(ReadRunRequest(run=of), timeout=_TIMEOUT_SECONDS)).run.run
        except RunNotFound:
            return None
        return await self.in_session(script, pb.SessionRef(tenant=of.tenant, session_id=run.session_id), **args)

    async def delays_of(self, names: Sequence[SessionName]) -> list[int]:
        """Screen the journals that are due to move. Each waits for its session, so that no live run needs SQL."""
        request = pb.LocateSessionsRequest(
            sessions=[pb.SessionRef(tenant=tenant, session_id=id) for tenant, id in names]
        )
        return [self._delays[place] for place in (await self._sessions.LocateSessions(request)).places]
