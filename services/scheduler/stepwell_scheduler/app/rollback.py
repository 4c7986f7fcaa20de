"""Takes a cancelled run out of its session at once, where `if_busy="rollback"` leaves that to the next run.

State has noted the run for the session's next one to undo. So whatever is not done here, because that run has begun or
this scheduler has died, is still done before the graph runs again.
"""

import asyncio
import contextlib

from stepwell.errors import LeaseLost, RunNotFound, SessionBusy, Unavailable, WrongRunState
from stepwell.v1.checkpoint_pb2 import ReadSessionRequest, SessionRef, StoredCheckpoint
from stepwell.v1.run_state_pb2 import ReadRunRequest, RemoveRunRequest, RunRef, StoredRun
from stepwell.v1.session_pb2 import Session
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.reader import RunReader
from stepwell_scheduler.app.rewind import Rewind
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.runs.undo import forget_undone_writes, undo_runs
from stepwell_scheduler.storage import history
from stepwell_scheduler.storage.attributes import SessionAttributes
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.forgotten import read_forgotten
from stepwell_scheduler.storage.records import IMPORTED, ROOT, last_write, writes_of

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
        has_checkpoints = stored.checkpoint_id and await reader.get(ROOT, stored.checkpoint_id)
        if not (has_checkpoints or (await self._read(reader.session)).last_run_id == run.id):
            return
        writer = await saver.open(run.session_id)
        session = await self._read(writer.session)
        if not await undo_runs([run.id], writer, SessionAttributes(session.attributes, writer)):
            raise WrongRunState(f"run {run.id} has ended, and the state before it has been pruned; the run is kept")
        if (head := await writer.get(ROOT)) is None:
            return
        # A copy of the session has no next run to tell it of these writes.
        if writes := await forget_undone_writes([run.id], writer, self._peers):
            writer.stage(StoredCheckpoint(id=head.id, writes=writes))
            await writer.flush()
        if session.last_run_id == run.id and await self._was_taken_up(head, writer):
            await history.roll_back(writer, head)

    async def _was_taken_up(self, head: StoredCheckpoint, checkpoints: CheckpointReader) -> bool:
        """A run with no input leaves its first tasks' results on the checkpoint that it began from.

        Those of an import, or of an earlier run that has written, must stay: the tasks would repeat their writes.
        """
        if head.run_id or not writes_of(head) or last_write(head, IMPORTED):
            return False
        guarded = {call.id for call in await read_forgotten(checkpoints, head, "")}
        return all(call.id in guarded for call in await Rewind(checkpoints, head, self._peers).later_writes())

    async def _read(self, session: SessionRef) -> Session:
        return (await self._peers.checkpoints.ReadSession(ReadSessionRequest(session=session))).session
