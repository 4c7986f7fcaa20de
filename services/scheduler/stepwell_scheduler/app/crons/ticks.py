"""Starts the run of each tick that is due.

A tick's request id and session are the same at every try, so its run's id is too, and state accepts that run once.
"""

import asyncio
import contextlib
import dataclasses

import structlog
from grpc import StatusCode
from prometheus_client import Counter

from stepwell._concurrency.tasks import Tasks, wait_for
from stepwell._wire.ids import derive_run_id
from stepwell._wire.names import name_of, names_of, state_name
from stepwell.errors import RequestIdReused, RunNotFound, SessionBusy, StepwellError, Unavailable, UnknownAgent
from stepwell.v1 import cron_pb2 as pb
from stepwell.v1 import run_pb2, scheduler_pb2
from stepwell.v1.cron_record_pb2 import CronRecord, ReportTicksRequest, TakenTick, TakeTicksRequest, TickReport
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell_scheduler.app import delegation
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.crons.payloads import as_turn
from stepwell_scheduler.app.crons.targets import bind_agent, bind_session
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.reader import UNDER_WAY
from stepwell_scheduler.app.threads import new_thread_id
from stepwell_scheduler.app.turns import start_turn

log = structlog.get_logger()

_TICKS = Counter("stepwell_cron_ticks", "Tries of crons' ticks, by what became of each.", ["outcome"])
IDLE_SECONDS = 30.0
"""How late a scheduler can learn of a cron that was changed through another, which then died."""
_CONTENDED_SECONDS = 0.05
_OUTAGE_SECONDS = 1.0
_TRY_SECONDS = 60.0
_AT_ONCE = 32
_REFUSALS = (
    StatusCode.UNAUTHENTICATED,
    StatusCode.PERMISSION_DENIED,
    StatusCode.INVALID_ARGUMENT,
    StatusCode.NOT_FOUND,
)
_CANCELLING = (scheduler_pb2.IF_BUSY_INTERRUPT, scheduler_pb2.IF_BUSY_ROLLBACK)


class CronTicker:
    """Takes the due ticks of this scheduler's agents from state, and sleeps until the next."""

    def __init__(self, api: ApiDependencies, tasks: Tasks) -> None:
        self._api = api
        self._tasks = tasks
        self._trying = 0
        self._reports: list[TickReport] = []
        for outcome in names_of(pb.TickOutcome.DESCRIPTOR).values():
            _TICKS.labels(outcome.lower())

    async def take_due(self) -> None:
        self._api.crons_changed.clear()
        try:
            await self._report()
            pause = await self._take()
        except Unavailable:
            await asyncio.sleep(_OUTAGE_SECONDS)
            raise
        await wait_for(self._api.crons_changed, pause)

    async def _report(self) -> None:
        """A tick whose report is lost is due again when its lease ends."""
        reports, self._reports = self._reports, []
        if reports:
            await self._api.peers.crons.ReportTicks(ReportTicksRequest(reports=reports))

    async def _take(self) -> float:
        """Start to try the ticks that are due, and give the seconds until there may be more."""
        api, room = self._api, _AT_ONCE - self._trying
        # A tick is a new run, which a kept scheduler would check with old handlers, and give an old timeout.
        if not room or api.host.closing.is_set() or api.host.retiring.is_set() or api.host.settings.scheduler.kept:
            return IDLE_SECONDS
        lease_ms = int(api.host.settings.scheduler.lease * 1000)
        due = await api.peers.crons.TakeTicks(TakeTicksRequest(agents=api.graphs.agents, lease_ms=lease_ms, limit=room))
        for taken in due.ticks:
            self._trying += 1
            self._tasks.spawn(self._try(taken))
        if due.ticks or due.HasField("wait_us"):
            return min(max(due.wait_us / 1e6, _CONTENDED_SECONDS), IDLE_SECONDS)
        return IDLE_SECONDS

    async def _try(self, taken: TakenTick) -> None:
        try:
            report = await try_tick(self._api, taken)
            self._reports.append(report)
        finally:
            self._trying -= 1
            self._api.crons_changed.set()


async def try_tick(api: ApiDependencies, taken: TakenTick) -> TickReport:
    """Start a tick's run unless it has started, and say what became of it. Safe to repeat, on any scheduler."""
    record = taken.record
    report = TickReport(tenant=record.tenant, cron_id=record.cron.id, revision=record.revision)
    try:
        async with asyncio.timeout(_TRY_SECONDS):
            tick = await _start(api, taken, report)
    except StepwellError as error:
        tick = pb.CronTick(outcome=_outcome_of(error), reason=error.reason, message=f"{error!s:.500}")
    except Exception as error:
        log.exception("a cron's tick failed", tenant=record.tenant, cron=record.cron.id)
        message = f"the tick failed with {type(error).__name__}; see the log"
        tick = pb.CronTick(outcome=pb.TICK_OUTCOME_RETRYING, reason=StepwellError.reason, message=message)
    tick.time.CopyFrom(record.cron.next_time)
    report.tick.CopyFrom(tick)
    _TICKS.labels(outcome := name_of(pb.TickOutcome.DESCRIPTOR, tick.outcome).lower()).inc()
    if tick.outcome not in (pb.TICK_OUTCOME_STARTED, pb.TICK_OUTCOME_SKIPPED):
        log.warning(
            "a tick started no run", tenant=record.tenant, cron=report.cron_id, outcome=outcome, why=tick.message
        )
    return report


async def _start(api: ApiDependencies, taken: TakenTick, report: TickReport) -> pb.CronTick:
    record, cron, progress = taken.record, taken.record.cron, taken.record.progress
    is_temporary = not (cron.session_id or progress.keeps_session)
    session_id = cron.session_id or new_thread_id(progress.new_session_id, temporary=is_temporary)
    # No client knows the random part, so none can take the run's id first.
    request_id = f"cron/{cron.id}/{cron.next_time.seconds}/{progress.new_session_id}"
    run_id = derive_run_id(record.tenant, session_id, request_id)
    started = pb.CronTick(outcome=pb.TICK_OUTCOME_STARTED, run_id=run_id, session_id=session_id)
    if taken.since_last_try_us and await _find_run(api, record.tenant, run_id):
        return started
    if taken.has_ended:
        return pb.CronTick(outcome=pb.TICK_OUTCOME_MISSED, message="the cron's end time passed before it could start")
    if is_temporary and taken.since_last_try_us / 1e6 > api.host.settings.retention.events:
        message = "a try was cut off so long ago that its run may have started, ended and been deleted"
        return pb.CronTick(outcome=pb.TICK_OUTCOME_MISSED, message=message)
    client = ClientCall(api, await delegation.recall(api, record.tenant, record.creator))
    await bind_agent(client, cron)
    report.agent = cron.agent
    await bind_session(client, record)
    await _make_way(client, record)
    turn = as_turn(client, cron, session_id, progress.keeps_session)
    # An earlier try has got in first, with the cron as it was before a change.
    with contextlib.suppress(RequestIdReused):
        await start_turn(client, dataclasses.replace(turn, request_id=request_id))
    return started


async def _make_way(client: ClientCall, record: CronRecord) -> None:
    """Raise SessionBusy if the cron's last run holds this tick back."""
    cron, last_id = record.cron, record.progress.last_run_id
    if not (last_id and (last := await _find_run(client.api, record.tenant, last_id))):
        return
    # A question may never be answered. Any other pause is work that is waiting to go on.
    is_held = last.state == run_pb2.RUN_STATE_PAUSED and last.reason != run_pb2.RUN_REASON_INTERRUPT
    if last.state not in UNDER_WAY and not is_held:
        return
    if cron.if_busy in _CANCELLING:
        if not cron.session_id:
            # It is another user's, if the cron has changed hands.
            with contextlib.suppress(RunNotFound):
                await client.ask(client.api.runs.cancel, scheduler_pb2.CancelRunRequest(run_id=last_id))
    elif cron.if_busy != scheduler_pb2.IF_BUSY_ENQUEUE or last.state == run_pb2.RUN_STATE_QUEUED:
        raise SessionBusy(f"the cron's last run, {last_id}, is {state_name(last.state, last.reason)}")


async def _find_run(api: ApiDependencies, tenant: str, run_id: str) -> run_pb2.Run | None:
    with contextlib.suppress(RunNotFound):
        return (await api.peers.runs.ReadRun(ReadRunRequest(run=RunRef(tenant=tenant, run_id=run_id)))).run.run
    return None


def _outcome_of(error: StepwellError) -> pb.TickOutcome.ValueType:
    if isinstance(error, SessionBusy):
        return pb.TICK_OUTCOME_SKIPPED
    # An agent is unknown while all of its schedulers restart.
    is_refusal = error.code in _REFUSALS and not isinstance(error, UnknownAgent)
    return pb.TICK_OUTCOME_STOPPED if is_refusal else pb.TICK_OUTCOME_RETRYING
