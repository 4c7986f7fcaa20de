"""Compares the session that has a thread's id with the thread, and writes the thread into it."""

import contextlib
import json
import uuid
from collections.abc import Mapping

from stepwell._wire.importing import IMPORTING, is_partial
from stepwell.errors import SessionBusy, SessionNotFound
from stepwell.v1 import checkpoint_pb2 as stored
from stepwell.v1 import importing_pb2 as pb
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as state
from stepwell.v1.scheduler_pb2 import IF_BUSY_REJECT
from stepwell.v1.session_pb2 import Attribute, Session
from stepwell_scheduler.app.importing.draft import Draft
from stepwell_scheduler.concurrency.blocking import wait
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.checkpoints import CheckpointReader, CheckpointWriter
from stepwell_scheduler.storage.committer import CommitTimer
from stepwell_scheduler.storage.import_marks import (
    Receipt,
    extent_of,
    read_receipt,
    write_receipt,
)
from stepwell_scheduler.storage.records import ROOT, writes_of
from stepwell_scheduler.storage.releases import paused
from stepwell_scheduler.storage.session_cache import SessionCache

TO_WRITE = (pb.IMPORT_OUTCOME_IMPORTED, pb.IMPORT_OUTCOME_UPDATED)
"""The outcomes for which the session must be written."""

_MARK = {IMPORTING: Attribute(value_json="true", pinned=True)}
_RUN_LABELS = json.dumps({"imported": True})
_RECORDS_A_COMMIT = 100
_LEASE_MS = 10_000


class TargetSession:
    """The session into which one call imports one thread.

    It has the attribute IMPORTING from the first write to the last, and no run can add to it meanwhile. Whatever a
    session with that mark holds is therefore an import's, and the next import may finish it.
    """

    def __init__(self, tenant: str, thread: pb.SourceThread, digest: bytes, peers: Peers, timer: CommitTimer) -> None:
        self._ref = stored.SessionRef(tenant=tenant, session_id=thread.id)
        self._thread = thread
        self._digest = digest
        self._peers = peers
        self._timer = timer
        self._session = Session()
        """As it was last read. It has no id if there was none."""
        self._records: dict[tuple[str, str], stored.StoredCheckpoint] = {}

    async def compare(self, owner: str) -> pb.ImportOutcome.ValueType:
        """Read the session, and say what an import would come to."""
        with contextlib.suppress(SessionNotFound):
            request = stored.ReadSessionRequest(session=self._ref)
            self._session = (await self._peers.checkpoints.ReadSession(request)).session
        if not (session := self._session).id:
            return pb.IMPORT_OUTCOME_IMPORTED
        reader = CheckpointReader(self._ref, self._peers, self._timer.bridge)
        self._records = {(record.namespace, record.id): record async for record in reader.scan()}
        last = await read_receipt(reader, self._records.values())
        if is_partial(session.attributes):
            return pb.IMPORT_OUTCOME_UPDATED if last else pb.IMPORT_OUTCOME_IMPORTED
        if last is None:
            is_blank = not (self._records or session.active_run_id) and session.user_id in ("", owner)
            return pb.IMPORT_OUTCOME_IMPORTED if is_blank else pb.IMPORT_OUTCOME_DIVERGED
        head_id, receipt = last
        has_moved = receipt.extent != extent_of(self._records.values()) or await self._has_own_run()
        if receipt.source_digest == self._digest:
            return pb.IMPORT_OUTCOME_MOVED_ON if has_moved else pb.IMPORT_OUTCOME_UNCHANGED
        # A thread that lacks the last import's newest checkpoint is another one with the same id.
        continues = any((one.namespace, one.id) == (ROOT, head_id) for one in self._thread.checkpoints)
        return pb.IMPORT_OUTCOME_UPDATED if continues and not has_moved else pb.IMPORT_OUTCOME_DIVERGED

    async def write(self, draft: Draft, chosen: Mapping[str, Attribute], version: str) -> pb.ImportOutcome.ValueType:
        """Store a thread that has been compared, with the chosen attributes. `version` is its agent's."""
        owner, outcome = draft.run.user_id, pb.IMPORT_OUTCOME_IMPORTED
        if is_new := not self._session.id:
            await self._write_attributes(_MARK, owner, token=uuid.uuid4().hex[:16])
        # A message that waits behind the last import's run would fail on the mark, unless that is there already.
        writer = await self._open(draft, None if is_partial(self._session.attributes) else self._session.active_run_id)
        # A run may have come and gone since the comparison. One that is claimed from here on ends the lease.
        if not is_new and (outcome := await self.compare(owner)) not in TO_WRITE:
            return outcome
        if not is_new:
            await self._take_over(writer, owner)
        added = {name: one for name, one in chosen.items() if name not in self._session.attributes}
        kept = {name: one for name, one in self._session.attributes.items() if name != IMPORTING}
        await self._stage_checkpoints(writer, draft, attributes.encode(writer, kept | added))
        if draft.pause is not None:
            await writer.flush()
            await self._add_paused_run(draft, version)
            writer = await self._open(draft, None)
        await self._finish(writer, draft, added)
        return outcome

    async def _has_own_run(self) -> bool:
        """Say whether a run is active, other than the one that an import made and that nobody has resumed."""
        if not (run_id := self._session.active_run_id):
            return False
        ref = state.RunRef(tenant=self._ref.tenant, run_id=run_id)
        found = await self._peers.runs.ReadRun(state.ReadRunRequest(run=ref, with_labels=True))
        return found.run.run.segment > 1 or found.labels_json.get(1) != _RUN_LABELS

    async def _open(self, draft: Draft, only_run_id: str | None) -> CheckpointWriter:
        request = stored.OpenSessionRequest(session=self._ref, only_run_id=only_run_id)
        return self._writer((await self._peers.checkpoints.OpenSession(request)).lease, draft)

    def _writer(self, lease: stored.Lease, draft: Draft) -> CheckpointWriter:
        cache = SessionCache()
        cache.values = draft.cache.values
        return CheckpointWriter(lease, self._peers, self._timer, cache)

    async def _write_attributes(self, changes: Mapping[str, Attribute], owner: str, token: str = "") -> None:
        request = stored.WriteAttributesRequest(session=self._ref, attributes=changes, user_id=owner, token=token)
        await self._peers.checkpoints.WriteAttributes(request)

    async def _take_over(self, writer: CheckpointWriter, owner: str) -> None:
        """Mark a session that exists, under the lease, and end the run of its last import."""
        writer.set_attributes(_MARK)
        await wait(writer.committer.flush())
        if owner and not self._session.user_id:
            await self._write_attributes({}, owner)
        if run_id := self._session.active_run_id:
            ref = state.RunRef(tenant=self._ref.tenant, run_id=run_id)
            await self._peers.runs.StopRun(state.StopRunRequest(run=ref, stop=state.STOP_KIND_CANCEL))

    async def _stage_checkpoints(self, writer: CheckpointWriter, draft: Draft, attributes_ref: bytes) -> None:
        """Stage what the session lacks. State joins the parts of a checkpoint, so no write is sent twice."""
        for count, (place, record) in enumerate(draft.cache.records.items(), 1):
            part, known = stored.StoredCheckpoint(), self._records.setdefault(place, stored.StoredCheckpoint())
            had = writes_of(known)
            if (record.header, record.values) != (known.header, known.values):
                part.header, part.values, part.parent_id = record.header, record.values, record.parent_id
                part.attributes = attributes_ref if record.namespace == ROOT else b""
            part.writes.extend(write for write in record.writes if write not in had)
            if part.ByteSize():
                part.namespace, part.id = place
                known.MergeFrom(part)
                writer.stage(part)
            if count % _RECORDS_A_COMMIT == 0:
                await writer.flush()

    async def _add_paused_run(self, draft: Draft, version: str) -> None:
        """Store the run that stands for the one which stopped. It is claimed at once, so no scheduler starts it."""
        request = state.AcceptRunRequest(
            tenant=self._ref.tenant,
            run=draft.run,
            spec=draft.spec,
            if_busy=IF_BUSY_REJECT,
            labels_json=_RUN_LABELS,
            claimant=state.Claimant(holder="import", token=draft.run.id, lease_ms=_LEASE_MS, agent_version=version),
        )
        if not (accepted := await self._peers.runs.AcceptRun(request)).HasField("claim"):
            raise SessionBusy(f"another writer has taken session {self._ref.session_id!r}; import it again")
        writer = self._writer(accepted.claim.lease, draft)
        # State takes a root checkpoint's header as the sign that the run has reached it.
        writer.stage(stored.StoredCheckpoint(id=draft.head.id, header=draft.head.header))
        await wait(writer.committer.release(paused(run_pb2.RUN_REASON_INTERRUPT, draft.pause)))

    async def _finish(self, writer: CheckpointWriter, draft: Draft, added: Mapping[str, Attribute]) -> None:
        """One commit adds the receipt and removes the mark. The mark is pinned, so that cannot be a run's commit."""
        receipt = write_receipt(writer, Receipt(self._digest, extent_of(self._records.values())))
        writer.stage(stored.StoredCheckpoint(id=draft.head.id, writes=[receipt]))
        writer.set_agent(draft.run.agent)
        writer.set_attributes({**added, IMPORTING: Attribute()})
        writer.mark_cleaned_up()
        await writer.flush()
