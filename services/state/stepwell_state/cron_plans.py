"""How a cron's record moves from tick to tick. Each function changes the record that it is given."""

import uuid

from stepwell._concurrency.backoff import backoff
from stepwell.v1 import cron_pb2
from stepwell.v1.cron_record_pb2 import CronRecord, TakenTick, TickReport
from stepwell_state.schedules import Schedule

_LATE_END_US = 60 * 10**6
"""How long after a cron's end time its last tick may still start."""


def plan_change(record: CronRecord, before: CronRecord, now: int) -> None:
    """A tick that is due already stays, unless the change disables the cron or ends it before that tick."""
    cron, progress = record.cron, record.progress
    progress.CopyFrom(before.progress)
    cron.ClearField("last_tick")
    if before.cron.HasField("last_tick"):
        cron.last_tick.CopyFrom(before.cron.last_tick)
    tick = before.cron.next_time.ToMicroseconds()
    if cron.enabled and 0 < tick <= max(now, progress.taken_tick_us) and not _has_ended(cron, tick):
        cron.next_time.FromMicroseconds(tick)
        if before.cron.last_tick.outcome == cron_pb2.TICK_OUTCOME_RETRYING:
            progress.due_us = now
    else:
        _plan_next(record, now)


def take(record: CronRecord, now: int, lease_us: int) -> TakenTick:
    progress = record.progress
    since = max(now - progress.tried_us, 1) if progress.tries else 0
    progress.taken_tick_us = record.cron.next_time.ToMicroseconds()
    progress.tries, progress.tried_us, progress.due_us = progress.tries + 1, now, now + lease_us
    return TakenTick(record=record, since_last_try_us=since, has_ended=_has_ended(record.cron, now - _LATE_END_US))


def settle(record: CronRecord, report: TickReport, now: int) -> None:
    cron, progress, tick = record.cron, record.progress, report.tick
    is_next = cron.HasField("next_time") and cron.next_time == tick.time
    if tick.run_id and tick.time.ToMicroseconds() == progress.taken_tick_us:
        # Also where a change, or a rival try that started nothing, has moved the cron on.
        progress.last_run_id = tick.run_id
        if cron.last_tick.outcome != cron_pb2.TICK_OUTCOME_STOPPED:
            cron.last_tick.CopyFrom(tick)
    if not is_next:
        return
    if not tick.run_id and report.revision != record.revision:
        progress.due_us = now
        return
    cron.last_tick.CopyFrom(tick)
    cron.agent = report.agent or cron.agent
    if tick.outcome == cron_pb2.TICK_OUTCOME_RETRYING:
        progress.due_us = now + int(10**6 * backoff(progress.tries, first=1, longest=60))
    else:
        cron.enabled = tick.outcome != cron_pb2.TICK_OUTCOME_STOPPED
        _plan_next(record, now)


def stop(record: CronRecord, reason: str, message: str, now: int) -> None:
    record.cron.enabled = False
    record.cron.last_tick.CopyFrom(
        cron_pb2.CronTick(outcome=cron_pb2.TICK_OUTCOME_STOPPED, reason=reason, message=message)
    )
    record.cron.last_tick.time.FromMicroseconds(now)
    _plan_next(record, now)


def _plan_next(record: CronRecord, now: int) -> None:
    """The ticks that have passed meanwhile are passed over, so that one run stands for all of an outage's."""
    cron, progress = record.cron, record.progress
    cron.ClearField("next_time")
    progress.tries = progress.tried_us = progress.due_us = 0
    progress.new_session_id, progress.keeps_session = str(uuid.uuid4()), cron.keep_sessions
    if cron.enabled:
        tick = Schedule(cron.schedule, cron.timezone).next_after(max(now, progress.taken_tick_us))
        if tick and not _has_ended(cron, tick):
            cron.next_time.FromMicroseconds(tick)
            progress.due_us = tick


def _has_ended(cron: cron_pb2.Cron, time_us: int) -> bool:
    return cron.HasField("end_time") and cron.end_time.ToMicroseconds() < time_us
