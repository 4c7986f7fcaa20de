"""TraceService, for people, and TraceAdminService, for schedulers."""

import asyncio
import itertools
import re
import time
from typing import TYPE_CHECKING, NamedTuple

from stepwell._archive.keys import SessionName
from stepwell._auth.principal import Principal
from stepwell._sql.database import SqlDatabase
from stepwell._wire.ids import check_id, parse_run_id
from stepwell._wire.paging import bad_page_token
from stepwell.errors import NotReplayable
from stepwell.v1 import feed_pb2
from stepwell.v1.checkpoint_pb2 import Blob
from stepwell.v1.run_pb2 import RUN_STATE_RUNNING
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef, StoredRun
from stepwell.v1.trace_pb2 import CONTENT_FULL, GetTraceRequest, GetTraceResponse, Step
from stepwell_observer.collector import Collector
from stepwell_observer.intake import forget_session, forget_user
from stepwell_observer.trace_reader import TraceReader, fill_page, read_records, version_decisions
from stepwell_observer.traces import RunRecords, SessionContent

if TYPE_CHECKING:
    from stepwell.v1.run_state_pb2_grpc import RunStateServiceAsyncStub

_CATCH_UP_SECONDS = 1.0
_POLL_SECONDS = 0.025


class _OpenedTrace(NamedTuple):
    """Holds a run, the positions of its stored records, and how many of its records are missing or expired."""

    stored: StoredRun
    records: RunRecords
    reader: TraceReader
    positions: list[int]
    missing: int
    expired: int


class TraceServicer:
    """Serves TraceService and TraceAdminService."""

    def __init__(
        self, database: SqlDatabase, runs: "RunStateServiceAsyncStub", collector: Collector, retention: float | None
    ) -> None:
        self._database = database
        self._runs = runs
        self._collector = collector
        self._retention = retention

    async def GetTrace(self, request: GetTraceRequest, caller: Principal) -> GetTraceResponse:
        run_id, start = parse_run_id(request.run_id), _parse_page_token(request.page_token)
        trace = await self._open(RunRef(tenant=caller.tenant, run_id=run_id))
        page = GetTraceResponse(
            run=trace.stored.run, phases=trace.stored.phases, missing_steps=trace.missing, expired_steps=trace.expired
        )
        if not request.page_token and not request.step_id:
            page.decisions.extend(version_decisions(page.run))
            page.open_steps.extend(map(Step.FromString, trace.stored.open_steps))
        positions = [position for position in trace.positions if position >= start]
        await fill_page(page, trace.records, trace.reader, request, positions)
        return page

    async def ReadExchanges(
        self, request: feed_pb2.ReadExchangesRequest, caller: Principal
    ) -> feed_pb2.ReadExchangesResponse:
        trace, name = await self._open(request.run), f"run {request.run.run_id}"
        if trace.expired:
            raise NotReplayable(f"the trace of {name} has passed retention.traces")
        if trace.missing:
            raise NotReplayable(f"part of the trace of {name} is missing: the observer is behind, or was down for long")
        reader = trace.reader
        records = [record async for found in read_records(trace.records, trace.positions) for record in found.values()]
        if any(record.HasField("step") and record.step.content != CONTENT_FULL for record in records):
            raise NotReplayable(f'{name} was traced without its whole content; a replay needs traces.content = "full"')
        refs = [(one.content_bucket, ref) for one in records for ref in (one.exchange.asked_ref, one.exchange.got_ref)]
        if not await reader.fetch(refs):
            raise NotReplayable(f"the content of {name} has passed traces.content_retention, or was lost in an outage")
        return feed_pb2.ReadExchangesResponse(
            exchanges=[record.exchange for record in records if record.HasField("exchange")],
            blobs=[Blob(ref=ref, node=node) for ref, node in reader.nodes.items()],
        )

    async def ForgetTraces(
        self, request: feed_pb2.ForgetTracesRequest, caller: Principal
    ) -> feed_pb2.ForgetTracesResponse:
        session = SessionName(request.session.tenant, request.session.session_id)
        await self._database.write(lambda connection: forget_session(connection, session))
        return feed_pb2.ForgetTracesResponse()

    async def ForgetUser(self, request: feed_pb2.ForgetUserRequest, caller: Principal) -> feed_pb2.ForgetUserResponse:
        user = check_id("user_id", request.user_id, required=True)
        await self._database.write(lambda connection: forget_user(connection, request.tenant, user))
        return feed_pb2.ForgetUserResponse()

    async def _open(self, run: RunRef) -> _OpenedTrace:
        stored = (await self._runs.ReadRun(ReadRunRequest(run=run, with_phases=True))).run
        committed, session = stored.traced_records, SessionName(run.tenant, stored.run.session_id)
        records = RunRecords(self._database, session, run.run_id)
        reader = TraceReader(SessionContent(self._database, session))
        horizon = time.time() - self._retention if self._retention else 0
        if not committed or _last_worked(stored) < horizon:
            return _OpenedTrace(stored, records, reader, [], missing=0, expired=committed)
        await self._wait_for_record(records, committed - 1)
        # Records committed since the run was read are left out, so that the trace agrees with the run.
        positions = [position for position in await records.list_positions() if position < committed]
        # A run that has worked on both sides of the horizon loses its earliest records first.
        expired = min(positions, default=committed) if stored.run.create_time.seconds < horizon else 0
        return _OpenedTrace(stored, records, reader, positions, committed - expired - len(positions), expired)

    async def _wait_for_record(self, records: RunRecords, position: int) -> None:
        """Give the feed a moment to bring a record. It is in order, so whatever precedes that is then stored or lost.

        This polls SQL, since the replica that stores the record may be another.
        """
        if await records.has(position):
            return
        self._collector.hurry()
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            if await records.has(position):
                return


def _parse_page_token(token: str) -> int:
    if not re.fullmatch("[0-9]{0,10}", token):
        raise bad_page_token(token)
    return int(token or 0)


def _last_worked(stored: StoredRun) -> float:
    """Return the last time at which the run can have committed a record."""
    if stored.run.state == RUN_STATE_RUNNING:
        return time.time()
    ends = [after.start_time for phase, after in itertools.pairwise(stored.phases) if phase.state == RUN_STATE_RUNNING]
    return (ends[-1] if ends else stored.run.update_time).ToNanoseconds() / 1e9
