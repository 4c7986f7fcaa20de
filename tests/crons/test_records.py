"""State's crons on both databases, under a clock that the test sets."""

import asyncio
import contextlib
import uuid
from types import SimpleNamespace

import pytest

from stepwell._auth.principal import SERVICE
from stepwell._config import Settings
from stepwell._config.crons import CronSettings
from stepwell._sql.database import SqlDatabase
from stepwell.errors import CronLimitReached, CronNotFound, InvalidArgument
from stepwell.v1 import cron_record_pb2 as pb
from stepwell.v1.cron_pb2 import TICK_OUTCOME_RETRYING, TICK_OUTCOME_STARTED, TICK_OUTCOME_STOPPED, Cron, CronTick
from stepwell_state.crons import CronRecordServicer
from tests.support.sql import DATABASES

pytestmark = pytest.mark.parametrize("database_url", DATABASES, indirect=True)

START, LEASE = 1_800_000_000, 10


class Records:
    """Its times are seconds after START, which is a whole minute."""

    def __init__(self, sql):
        self.now = 0
        limits = CronSettings(max_per_user=2, max_per_tenant=4)
        self.state = CronRecordServicer(sql, limits, lambda: (START + self.now) * 10**9)

    async def add(self, tenant="acme", creator="", **fields):
        cron = Cron(**{"id": str(uuid.uuid4()), "agent": "clerk", "schedule": "* * * * *", "enabled": True} | fields)
        return (await self.write(pb.CronRecord(tenant=tenant, cron=cron, creator={"user_id": creator}))).record

    async def write(self, record, **changes):
        request = pb.WriteCronRequest(record=record)
        request.record.cron.MergeFrom(Cron(**changes))
        return await self.state.WriteCron(request, SERVICE)

    async def read(self, record):
        return (await self.state.ReadCron(pb.ReadCronRequest(tenant="acme", cron_id=record.cron.id), SERVICE)).record

    async def ask(self, at, agent="clerk", limit=10):
        self.now = at
        return await self.state.TakeTicks(
            pb.TakeTicksRequest(agents=[agent], lease_ms=LEASE * 1000, limit=limit), SERVICE
        )

    async def take(self, at, **options):
        return [one.record for one in (await self.ask(at, **options)).ticks]

    async def report(self, record, outcome=TICK_OUTCOME_STARTED):
        tick = CronTick(time=record.cron.next_time, outcome=outcome, run_id="run" * (outcome == TICK_OUTCOME_STARTED))
        report = pb.TickReport(tenant="acme", cron_id=record.cron.id, revision=record.revision, tick=tick)
        await self.state.ReportTicks(pb.ReportTicksRequest(reports=[report]), SERVICE)
        return await self.read(record)

    async def find(self, **fields):
        found = await self.state.FindCrons(pb.FindCronsRequest(tenant="acme", limit=10, **fields), SERVICE)
        return [record.cron.id for record in found.records]


def next_of(record):
    return record.cron.next_time.seconds - START if record.cron.HasField("next_time") else None


@pytest.fixture
async def records(database_url):
    async with contextlib.AsyncExitStack() as stack:
        owner = SimpleNamespace(settings=Settings(database_url=database_url), resources=stack)
        yield Records(await SqlDatabase.open(owner, "state"))


async def test_a_tick_is_leased_to_one_scheduler_and_comes_back_the_same(records):
    assert not (await records.ask(0)).HasField("wait_us")
    await records.add()
    assert (await records.ask(15)).wait_us == 45 * 10**6

    (first,) = [one for some in await asyncio.gather(*(records.take(60) for _ in range(6))) for one in some]
    assert await records.take(60 + LEASE - 1) == []
    (again,) = (await records.ask(60 + LEASE)).ticks

    assert (next_of(again.record), again.since_last_try_us) == (60, LEASE * 10**6)
    assert again.record.progress.new_session_id == first.progress.new_session_id
    assert next_of(await records.report(again.record)) == 120
    records.now = 130
    assert next_of(await records.report(first)) == 120


async def test_one_run_stands_for_all_the_ticks_of_an_outage(records):
    await records.add()

    (late,) = await records.take(3630)

    assert (next_of(late), next_of(await records.report(late))) == (60, 3660)


async def test_a_clock_that_is_behind_repeats_no_tick(records):
    await records.add()
    (taken,) = await records.take(60)
    records.now = 55

    reported = await records.report(taken)

    assert next_of(reported) == next_of((await records.write(reported, timezone="Asia/Tokyo")).record) == 120


async def test_a_change_leaves_a_due_tick_its_time_and_session(records):
    made = await records.add()
    (taken,) = await records.take(60)

    changed = (await records.write(made, schedule="0 * * * *", keep_sessions=True)).record

    assert (next_of(changed), changed.progress) == (60, taken.progress)
    assert (await records.write(made, schedule="5 * * * *")).conflict
    # The refusal was of the cron as it had been.
    assert (await records.report(taken, TICK_OUTCOME_STOPPED)).cron.enabled
    (again,) = await records.take(60)
    after = await records.report(again)
    assert (next_of(after), after.progress.keeps_session) == (3600, True)


async def test_a_disabled_cron_owes_no_tick(records):
    disabled = (await records.write(await records.add(), enabled=False)).record

    assert await records.take(600) == []
    assert next_of((await records.write(disabled, enabled=True)).record) == 660


async def test_a_failure_is_tried_again_and_a_refusal_is_not(records):
    await records.add()
    await records.report(*await records.take(60), TICK_OUTCOME_RETRYING)
    assert await records.take(60) == []

    (again,) = await records.take(61)
    stopped = await records.report(again, TICK_OUTCOME_STOPPED)

    assert (next_of(again), stopped.cron.enabled, next_of(stopped)) == (60, False, None)
    assert not (await records.ask(600)).ByteSize()


async def test_the_last_tick_is_at_the_end_time(records):
    with pytest.raises(InvalidArgument, match="end_time has passed"):
        await records.add(end_time={"seconds": START})
    await records.add(end_time={"seconds": START + 60})

    (punctual,), (late,) = (await records.ask(61)).ticks, (await records.ask(121)).ticks

    assert (punctual.has_ended, late.has_ended) == (False, True)
    assert next_of(await records.report(late.record)) is None


async def test_a_tick_goes_first_to_a_scheduler_of_its_agent(records):
    await records.add()

    assert (await records.ask(60, agent="other")).wait_us == LEASE * 10**6
    assert len(await records.take(60 + LEASE, agent="other")) == 1


async def test_the_limits_hold_for_writers_at_once(records):
    async def count_made(**fields):
        made = await asyncio.gather(*(records.add(**fields) for _ in range(6)), return_exceptions=True)
        assert {type(one) for one in made} == {pb.CronRecord, CronLimitReached}
        return sum(isinstance(one, pb.CronRecord) for one in made)

    assert [await count_made(user_id="ann"), await count_made(), await count_made(tenant="other")] == [2, 2, 4]
    with pytest.raises(InvalidArgument, match=r"crons\.allow_seconds"):
        await records.add(schedule="* * * * * *")


async def test_finding_and_erasing(records):
    anns = await records.add(id="c", user_id="ann", schedule="5 * * * *", session_id="s")
    for_bob = await records.add(id="a", user_id="bob", creator="ann")
    await records.add(id="b", enabled=False, agent="other", assistant_id="7")
    await records.add(tenant="other", user_id="ann")

    assert await records.find() == ["b", "a", "c"]
    assert await records.find(order=pb.CRON_ORDER_NEXT_TIME) == ["c", "a", "b"]
    assert await records.find(order=pb.CRON_ORDER_ID, ascending=True, offset=1) == ["b", "c"]
    assert await records.find(before_us=for_bob.cron.create_time.ToMicroseconds()) == ["c"]
    filters = {"agent": "7"}, {"agent": "other"}, {"enabled": False}, {"session_id": "s"}, {"user_id": "ann"}
    assert [await records.find(filter=one) for one in filters] == [["b"], ["b"], ["b"], ["c"], ["c"]]

    assert (await records.state.EraseCrons(pb.EraseCronsRequest(tenant="acme", user_id="ann"), SERVICE)).deleted == 1
    left = await records.read(for_bob)
    assert (left.cron.enabled, left.cron.last_tick.outcome, "ann" in str(left)) == (False, TICK_OUTCOME_STOPPED, False)
    with pytest.raises(CronNotFound):
        await records.write(anns)
