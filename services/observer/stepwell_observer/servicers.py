"""TraceService, for people, and TraceAdminService, for schedulers."""

import asyncio
import re
import time
from typing import TYPE_CHECKING

from stepwell._serving.database import Database
from stepwell._serving.principal import Principal
from stepwell._wire.ids import parse_run_id
from stepwell.errors import InvalidArgument
from stepwell.v1.feed_pb2 import ForgetTracesRequest, ForgetTracesResponse
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell.v1.trace_pb2 import GetTraceRequest, GetTraceResponse
from stepwell_observer.pages import read_page
from stepwell_observer.traces import SessionTraces

if TYPE_CHECKING:
    from stepwell.v1.run_state_pb2_grpc import RunStateServiceAsyncStub

_CATCH_UP_SECONDS = 1.0
_POLL_SECONDS = 0.025


class TraceServicer:
    def __init__(self, database: Database, runs: "RunStateServiceAsyncStub") -> None:
        self._database = database
        self._runs = runs

    async def GetTrace(self, request: GetTraceRequest, caller: Principal) -> GetTraceResponse:
        run_id, start = parse_run_id(request.run_id), _parse_page_token(request.page_token)
        stored = (await self._runs.ReadRun(ReadRunRequest(run=RunRef(tenant=caller.tenant, run_id=run_id)))).run
        committed = stored.traced_steps
        traces = SessionTraces(self._database, caller.tenant, stored.run.session_id)
        if committed:
            await _wait_for_step(traces, run_id, committed - 1)
        # Steps committed since the run was read are left out, so that the page agrees with the run.
        positions = [position for position in await traces.positions(run_id) if position < committed]
        steps, following = await read_page(traces, run_id, [position for position in positions if position >= start])
        return GetTraceResponse(
            run=stored.run,
            steps=steps,
            next_page_token="" if following is None else str(following),
            missing_steps=committed - len(positions),
        )


class TraceAdminServicer:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def ForgetTraces(self, request: ForgetTracesRequest, caller: Principal) -> ForgetTracesResponse:
        await SessionTraces(self._database, request.session.tenant, request.session.session_id).forget()
        return ForgetTracesResponse()


def _parse_page_token(token: str) -> int:
    if not re.fullmatch("[0-9]{0,10}", token):
        raise InvalidArgument(f"page_token {token[:80]!r} is malformed; pass the last page's next_page_token, or none")
    return int(token or 0)


async def _wait_for_step(traces: SessionTraces, run_id: str, position: int) -> None:
    """Give the feed a moment to bring a step. It is in order, so whatever precedes that step is then stored or lost.

    This polls Redis, since the replica that stores the step may be another.
    """
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while time.monotonic() < deadline:
        if await traces.has_step(run_id, position):
            return
        await asyncio.sleep(_POLL_SECONDS)
