"""TraceService, for people, and TraceAdminService, for schedulers."""

import asyncio
import re
import time
from typing import TYPE_CHECKING, NamedTuple

from stepwell._auth.principal import Principal
from stepwell._redis.database import Database
from stepwell._wire.ids import parse_run_id
from stepwell._wire.paging import bad_page_token
from stepwell.errors import NotReplayable
from stepwell.v1 import feed_pb2
from stepwell.v1.checkpoint_pb2 import Blob
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef, StoredRun
from stepwell.v1.trace_pb2 import CONTENT_FULL, GetTraceRequest, GetTraceResponse
from stepwell_observer.trace_reader import TraceReader, fill_page
from stepwell_observer.traces import SessionTraces

if TYPE_CHECKING:
    from stepwell.v1.run_state_pb2_grpc import RunStateServiceAsyncStub

_CATCH_UP_SECONDS = 1.0
_POLL_SECONDS = 0.025


class _OpenedTrace(NamedTuple):
    """Holds a run, the positions of its stored records, and how many of its records are missing."""

    stored: StoredRun
    reader: TraceReader
    positions: list[int]
    missing: int


class TraceServicer:
    """Serves TraceService and TraceAdminService."""

    def __init__(self, database: Database, runs: "RunStateServiceAsyncStub") -> None:
        self._database = database
        self._runs = runs

    async def GetTrace(self, request: GetTraceRequest, caller: Principal) -> GetTraceResponse:
        run_id, start = parse_run_id(request.run_id), _parse_page_token(request.page_token)
        trace = await self._open(RunRef(tenant=caller.tenant, run_id=run_id))
        page = GetTraceResponse(run=trace.stored.run, phases=trace.stored.phases, missing_steps=trace.missing)
        await fill_page(page, trace.reader, request, [position for position in trace.positions if position >= start])
        return page

    async def ReadExchanges(
        self, request: feed_pb2.ReadExchangesRequest, caller: Principal
    ) -> feed_pb2.ReadExchangesResponse:
        trace, name = await self._open(request.run), f"run {request.run.run_id}"
        if trace.missing:
            raise NotReplayable(f"part of the trace of {name} is missing: the observer is behind, or was down for long")
        reader, run_id = trace.reader, request.run.run_id
        records = [record async for found in reader.records(run_id, trace.positions) for record in found.values()]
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
        await SessionTraces(self._database, request.session.tenant, request.session.session_id).forget()
        return feed_pb2.ForgetTracesResponse()

    async def _open(self, run: RunRef) -> _OpenedTrace:
        stored = (await self._runs.ReadRun(ReadRunRequest(run=run, with_phases=True))).run
        committed = stored.traced_records
        traces = SessionTraces(self._database, run.tenant, stored.run.session_id)
        if committed:
            await _wait_for_record(traces, run.run_id, committed - 1)
        # Records committed since the run was read are left out, so that the trace agrees with the run.
        positions = [position for position in await traces.positions(run.run_id) if position < committed]
        return _OpenedTrace(stored, TraceReader(traces), positions, committed - len(positions))


def _parse_page_token(token: str) -> int:
    if not re.fullmatch("[0-9]{0,10}", token):
        raise bad_page_token(token)
    return int(token or 0)


async def _wait_for_record(traces: SessionTraces, run_id: str, position: int) -> None:
    """Give the feed a moment to bring a record. It is in order, so whatever precedes that one is then stored or lost.

    This polls Redis, since the replica that stores the record may be another.
    """
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while time.monotonic() < deadline:
        if await traces.has_record(run_id, position):
            return
        await asyncio.sleep(_POLL_SECONDS)
