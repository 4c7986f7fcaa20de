"""CronRecordService. A row's `record` is the cron, and its other columns are copies to search by."""

import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, case, delete, func, insert, or_, select, update

from stepwell._auth.principal import Principal
from stepwell._config.crons import CronSettings
from stepwell._sql.database import SqlDatabase
from stepwell._wire.assistants import assistant_id_of
from stepwell._wire.search import term
from stepwell.errors import CronLimitReached, CronNotFound, InvalidArgument, Unauthenticated
from stepwell.v1 import cron_record_pb2 as pb
from stepwell.v1.cron_pb2 import Cron
from stepwell_state import cron_plans
from stepwell_state.schedules import Schedule
from stepwell_state.tables import CRONS

_CRONS = CRONS.c
_ORDERS = {
    pb.CRON_ORDER_UNSPECIFIED: _CRONS.created_us,
    pb.CRON_ORDER_UPDATE_TIME: _CRONS.updated_us,
    pb.CRON_ORDER_NEXT_TIME: _CRONS.next_us,
    pb.CRON_ORDER_END_TIME: _CRONS.end_us,
    pb.CRON_ORDER_ID: _CRONS.id,
    pb.CRON_ORDER_ASSISTANT: _CRONS.assistant_id,
    pb.CRON_ORDER_SESSION: _CRONS.session_id,
}


class CronRecordServicer:
    """Serves CronRecordService. Its `clock` gives nanoseconds, and is the only one that a tick's time depends on."""

    def __init__(self, sql: SqlDatabase, settings: CronSettings, clock: Callable[[], int] = time.time_ns) -> None:
        self._sql = sql
        self._settings = settings
        self._clock = clock

    async def WriteCron(self, request: pb.WriteCronRequest, caller: Principal) -> pb.WriteCronResponse:
        record, cron = request.record, request.record.cron

        def write(connection: Connection) -> pb.WriteCronResponse:
            if connection.dialect.name == "postgresql":
                # Two writers would otherwise both count one cron too few. SQLite has only one at a time.
                connection.execute(select(func.pg_advisory_xact_lock(term(CRONS.name, record.tenant))))
            now, found = self._now(), _locked(connection, *_named(record.tenant, cron.id))
            if not found and record.revision:
                raise _no_cron(cron.id)
            before = found[0] if found else pb.CronRecord()
            if before.revision != record.revision:
                return pb.WriteCronResponse(record=before, conflict=True)
            self._check_times(cron, before.cron, now)
            self._check_room(connection, record, before)
            record.revision += 1
            cron_plans.plan_change(record, before, now)
            if found:
                cron.update_time.FromMicroseconds(now)
                _save(connection, record)
            else:
                newest = connection.scalar(select(func.max(_CRONS.created_us)).where(_CRONS.tenant == record.tenant))
                cron.create_time.FromMicroseconds(max(now, (newest or 0) + 1))
                cron.update_time.CopyFrom(cron.create_time)
                connection.execute(insert(CRONS).values(tenant=record.tenant, id=cron.id, **_columns(record)))
            return pb.WriteCronResponse(record=record)

        return await self._sql.write(write)

    async def ReadCron(self, request: pb.ReadCronRequest, caller: Principal) -> pb.ReadCronResponse:
        query = select(_CRONS.record).where(*_named(request.tenant, request.cron_id))
        if not (found := await self._sql.read(lambda connection: _records(connection, query))):
            raise _no_cron(request.cron_id)
        return pb.ReadCronResponse(record=found[0])

    async def FindCrons(self, request: pb.FindCronsRequest, caller: Principal) -> pb.FindCronsResponse:
        wanted, where = request.filter, [_CRONS.tenant == request.tenant]
        equal = {_CRONS.session_id: wanted.session_id, _CRONS.user_id: wanted.user_id, _CRONS.owner: request.owner}
        where += (column == value for column, value in equal.items() if value)
        if wanted.agent:
            where.append(or_(_CRONS.agent == wanted.agent, _CRONS.assistant_id == wanted.agent))
        if wanted.HasField("enabled"):
            where.append(_CRONS.enabled == wanted.enabled)
        if request.before_us:
            where.append(_CRONS.created_us < request.before_us)
        if wanted.count:
            return pb.FindCronsResponse(count=await self._sql.read(lambda connection: _count(connection, *where)))
        columns = dict.fromkeys((_ORDERS[request.order], _CRONS.created_us))
        order = [(one.asc() if request.ascending else one.desc()).nulls_last() for one in columns]
        query = select(_CRONS.record).where(*where).order_by(*order).offset(request.offset).limit(request.limit)
        return pb.FindCronsResponse(records=await self._sql.read(lambda connection: _records(connection, query)))

    async def RemoveCron(self, request: pb.RemoveCronRequest, caller: Principal) -> pb.RemoveCronResponse:
        removal = delete(CRONS).where(*_named(request.tenant, request.cron_id))
        await self._sql.write(lambda connection: connection.execute(removal))
        return pb.RemoveCronResponse()

    async def EraseCrons(self, request: pb.EraseCronsRequest, caller: Principal) -> pb.EraseCronsResponse:
        in_tenant = _CRONS.tenant == request.tenant

        def erase(connection: Connection) -> int:
            deleted = connection.execute(delete(CRONS).where(in_tenant, _CRONS.user_id == request.user_id)).rowcount
            for record in _locked(connection, in_tenant, _CRONS.creator == request.user_id):
                record.ClearField("creator")
                record.revision += 1
                cron_plans.stop(record, Unauthenticated.reason, "its creator has been erased", self._now())
                _save(connection, record)
            return deleted

        return pb.EraseCronsResponse(deleted=await self._sql.write(erase))

    async def TakeTicks(self, request: pb.TakeTicksRequest, caller: Principal) -> pb.TakeTicksResponse:
        lease, served = request.lease_ms * 1000, _CRONS.agent.in_(request.agents)
        # Whoever takes the tick of an agent that it lacks can at least say why the tick does not start.
        due = _CRONS.due_us + case((served, 0), else_=lease)
        soonest = select(due).where(_CRONS.due_us.is_not(None)).order_by(_CRONS.due_us).limit(1)

        def first_due(connection: Connection) -> int | None:
            times = (connection.scalar(soonest.where(which)) for which in (served, ~served))
            return min(filter(None, times), default=None)

        def take(connection: Connection) -> list[pb.TakenTick]:
            now, ticks = self._now(), []
            query = select(_CRONS.record).where(_CRONS.due_us <= now, due <= now).order_by(_CRONS.due_us)
            for record in _records(connection, query.limit(request.limit).with_for_update(skip_locked=True)):
                ticks.append(cron_plans.take(record, now, lease))
                _save(connection, record)
            return ticks

        if (first := await self._sql.read(first_due)) is None:
            return pb.TakeTicksResponse()
        if first <= self._now() and (ticks := await self._sql.write(take)):
            return pb.TakeTicksResponse(ticks=ticks)
        return pb.TakeTicksResponse(wait_us=max(first - self._now(), 0))

    async def ReportTicks(self, request: pb.ReportTicksRequest, caller: Principal) -> pb.ReportTicksResponse:
        def settle(connection: Connection) -> None:
            # Two transactions that lock rows in one order cannot deadlock.
            for report in sorted(request.reports, key=lambda one: (one.tenant, one.cron_id)):
                for record in _locked(connection, *_named(report.tenant, report.cron_id)):
                    cron_plans.settle(record, report, self._now())
                    _save(connection, record)

        await self._sql.write(settle)
        return pb.ReportTicksResponse()

    def _now(self) -> int:
        return self._clock() // 1000

    def _check_times(self, cron: Cron, before: Cron, now: int) -> None:
        """What a change leaves alone is not checked again, so that any cron can be disabled."""
        if not before.id or (cron.schedule, cron.timezone) != (before.schedule, before.timezone):
            schedule = Schedule(cron.schedule, cron.timezone)
            if schedule.has_seconds and not self._settings.allow_seconds:
                raise InvalidArgument("schedule has a sixth field, for seconds; remove it, or set crons.allow_seconds")
            if schedule.next_after(now) is None:
                raise InvalidArgument(f"schedule {cron.schedule!r:.80} never comes; check its days and months")
        if not before.id and cron.HasField("end_time") and cron.end_time.ToMicroseconds() <= now:
            raise InvalidArgument("end_time has passed; give a later one, or none")

    def _check_room(self, connection: Connection, record: pb.CronRecord, before: pb.CronRecord) -> None:
        in_tenant, user = _CRONS.tenant == record.tenant, record.cron.user_id
        if not before.revision and _count(connection, in_tenant) >= self._settings.max_per_tenant:
            raise _no_room("tenant", self._settings.max_per_tenant)
        is_new_to_user = user not in ("", before.cron.user_id)
        if is_new_to_user and _count(connection, in_tenant, _CRONS.user_id == user) >= self._settings.max_per_user:
            raise _no_room("user", self._settings.max_per_user)


def _named(tenant: str, id: str) -> tuple[ColumnElement[bool], ...]:
    return _CRONS.tenant == tenant, _CRONS.id == id


def _records(connection: Connection, query: Select[Any]) -> list[pb.CronRecord]:
    return [pb.CronRecord.FromString(stored) for stored in connection.scalars(query)]


def _locked(connection: Connection, *where: ColumnElement[bool]) -> list[pb.CronRecord]:
    return _records(connection, select(_CRONS.record).where(*where).order_by(_CRONS.id).with_for_update())


def _count(connection: Connection, *where: ColumnElement[bool]) -> int:
    return connection.scalar(select(func.count()).select_from(CRONS).where(*where)) or 0


def _save(connection: Connection, record: pb.CronRecord) -> None:
    connection.execute(update(CRONS).where(*_named(record.tenant, record.cron.id)).values(_columns(record)))


def _columns(record: pb.CronRecord) -> dict[str, Any]:
    cron = record.cron
    return {
        "user_id": cron.user_id,
        "creator": record.creator.user_id,
        "owner": record.owner,
        "agent": cron.agent,
        "assistant_id": assistant_id_of(cron),
        "session_id": cron.session_id or None,
        "enabled": cron.enabled,
        "created_us": cron.create_time.ToMicroseconds(),
        "updated_us": cron.update_time.ToMicroseconds(),
        "next_us": cron.next_time.ToMicroseconds() or None,
        "end_us": cron.end_time.ToMicroseconds() or None,
        "due_us": record.progress.due_us or None,
        "record": record.SerializeToString(),
    }


def _no_cron(id: str) -> CronNotFound:
    return CronNotFound(f"no cron {id!r}")


def _no_room(whose: str, limit: int) -> CronLimitReached:
    return CronLimitReached(f"a {whose} may have {limit:,} crons; delete one, or raise crons.max_per_{whose}")
