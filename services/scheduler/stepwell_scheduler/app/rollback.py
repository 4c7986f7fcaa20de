"""Takes a cancelled run out of its session at once, where `if_busy="rollback"` leaves that to the next run.

State has noted the run for the session's next one to undo. So whatever is not done here, because that run has begun or
this scheduler has died, is still done before the graph runs again.
"""

import asyncio
import contextlib

from stepwell.errors import LeaseLost, RunNotFound, SessionBusy, Unavailable
from stepwell.v1.checkpoint_pb2 import ReadSessionRequest, StoredCheckpoint
from stepwell.v1.run_state_pb2 import ReadRunRequest, RemoveRunRequest, RunRef, StoredRun
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.reader import RunReader
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.runs.undo import forget_undone_writes, undo_runs
from stepwell_scheduler.storage.attributes import SessionAttributes
from stepwell_scheduler.storage.records import ROOT

_STOPPING_SECONDS = 30.0


class Rollback:
    """Finishes the rollback of a run that has been told to stop."""

    def __init__(self, peers: Peers, graphs: Graphs, reader: RunReader) -> None:
        self._peers = peers
        self._graphs = graphs
        self._reader = reader

    async def finish(self, ref: RunRef) -> StoredRun:
        """Give the run as it ended."""
        try:
            async with asyncio.timeout(_STOPPING_SECONDS):
                await self._wait_for_family(ref)
        except TimeoutError:
            raise Unavailable(
                f"run {ref.run_id} is cancelled, and has yet to stop; ask again to roll it back"
            ) from None
        stored = (await self._peers.runs.ReadRun(ReadRunRequest(run=ref))).run
        with contextlib.suppress(SessionBusy, LeaseLost):
            await self._restore_session(ref.tenant, stored)
        with contextlib.suppress(RunNotFound):
            await self._peers.runs.RemoveRun(RemoveRunRequest(run=ref))
        return stored

    async def _wait_for_family(self, ref: RunRef) -> None:
        for child_id in (await self._reader.wait(ref)).child_run_ids:
            with contextlib.suppress(RunNotFound):
                await self._wait_for_family(RunRef(tenant=ref.tenant, run_id=child_id))

    async def _restore_session(self, tenant: str, stored: StoredRun) -> None:
        saver, run = self._graphs.saver(tenant), stored.run
        reader = await saver.checkpoints_of(run.session_id)
        if not (stored.checkpoint_id and await reader.get(ROOT, stored.checkpoint_id)):
            return
        writer = await saver.open(run.session_id)
        session = (await self._peers.checkpoints.ReadSession(ReadSessionRequest(session=writer.session))).session
        await undo_runs([run.id], writer, SessionAttributes(session.attributes, writer))
        # A copy of the session has no next run to tell it of these writes.
        if (head := await writer.get(ROOT)) and (writes := await forget_undone_writes([run.id], writer, self._peers)):
            writer.stage(StoredCheckpoint(id=head.id, writes=writes))
            await writer.flush()
