"""Reads the journals of a run and of its children, each of which has one of its own."""

import contextlib
from collections.abc import Container, Sequence

from stepwell.errors import RunNotFound
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.journal_pb2 import JournalEntry, ReadJournalRequest
from stepwell.v1.run_state_pb2 import ReadRunRequest, ReadRunResponse, RunRef
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.forgotten import may_have_written


async def read_journal(
    peers: Peers, session: SessionRef, run_id: str = "", call_ids: Sequence[str] = ()
) -> Sequence[JournalEntry]:
    """Give a session's calls, or one run's. Calls that are named come with their outcomes."""
    request = ReadJournalRequest(session=session, run_id=run_id, call_ids=call_ids)
    return (await peers.journal.ReadJournal(request)).entries


async def writes_below(
    peers: Peers, tenant: str, run_id: str, checkpoint_ids: Container[str] | None = None
) -> list[JournalEntry]:
    """Give the writes of all of a run's descendants, or of the ones that were started from these checkpoints."""

    async def read(id: str) -> ReadRunResponse:
        return await peers.runs.ReadRun(ReadRunRequest(run=RunRef(tenant=tenant, run_id=id), with_deleted=True))

    writes: list[JournalEntry] = []
    with contextlib.suppress(RunNotFound):
        parent = await read(run_id)
        for child_id in parent.run.run.child_run_ids:
            with contextlib.suppress(RunNotFound):
                child = await read(child_id)
                origin = child.run.parent_checkpoint_id
                if checkpoint_ids is None or not origin or origin in checkpoint_ids:
                    session = SessionRef(tenant=tenant, session_id=child.run.run.session_id)
                    writes += filter(may_have_written, await read_journal(peers, session, child_id))
                    writes += await writes_below(peers, tenant, child_id) if child.run.run.child_run_ids else ()
    return writes
