"""The state service's side, on a lone Redis and on a cluster."""

import asyncio
import datetime
import functools
from importlib import resources

import msgpack
import pytest
import redis

from stepwell.errors import CostBreakerOpen
from stepwell.v1 import budget_pb2, run_pb2
from stepwell.v1 import reservation_pb2 as pb
from stepwell.v1.budget_pb2_grpc import BudgetServiceStub
from stepwell.v1.cluster_pb2 import SweepRequest
from stepwell.v1.cluster_pb2_grpc import ClusterServiceStub
from stepwell.v1.reservation_pb2_grpc import ReservationServiceStub
from stepwell.v1.run_state_pb2 import Release, Shortfall
from tests.support.checks import nonempty
from tests.support.waiting import eventually
from tests.toolgateway.held_runs import hold_run

USER = {"scope": budget_pb2.BUDGET_SCOPE_USER, "id": "{ann}:🙂"}
AGENT = {"scope": budget_pb2.BUDGET_SCOPE_AGENT, "id": "agent"}


class Bank:
    def __init__(self, channel, client):
        self.channel, self.redis = channel, client
        self.budgets = BudgetServiceStub(channel.direct)
        self._reservations = ReservationServiceStub(channel.batched)

    async def reserve(self, run, id, tokens):
        cost = {"estimate": pb.Cost(tokens=tokens), "request": pb.Cost(tokens=10)}
        request = pb.ReserveRequest(lease=run.lease, id=id, user_id=USER["id"], agent="agent", **cost)
        verdict = (await self._reservations.Reserve(request)).verdict
        return pb.ReserveVerdict.Name(verdict).removeprefix("RESERVE_VERDICT_")

    async def settle(self, id, tokens):
        return await self._reservations.Settle(pb.SettleRequest(tenant="default", id=id, cost=pb.Cost(tokens=tokens)))

    async def spend(self, run, id, tokens):
        assert await self.reserve(run, id, tokens) == "RESERVED"
        return await self.settle(id, tokens)

    async def standing(self, owner=USER):
        budget = (await self.budgets.GetBudget(budget_pb2.GetBudgetRequest(**owner))).budget
        return budget.spent_tokens, budget.reserved_tokens

    async def pause(self, run, tokens):
        shortfall = Shortfall(**USER, need=pb.Cost(tokens=tokens))
        await run.commit(release=Release(state="RUN_STATE_PAUSED", reason="RUN_REASON_BUDGET", shortfall=shortfall))

    def make_due(self, pattern):
        for key in self.redis.keys(pattern):
            self.redis.zadd(key, dict.fromkeys(self.redis.zrange(key, 0, -1), 0))

    async def sweep(self):
        request = SweepRequest(cursors=dict.fromkeys(range(256), 0), spare_leases=True)
        await ClusterServiceStub(self.channel.batched).Sweep(request)

    def move_back(self, period):
        """As if what the user has spent were of the period before."""
        (key,) = self.redis.keys("*:accounts:*")
        account = msgpack.unpackb(self.redis.hget(key, name := f"3:{USER['id']}"))
        account["spent"][period - 1][2] -= 1
        self.redis.hset(key, name, msgpack.packb(account))


@pytest.fixture
def open_bank(serve, connect, redis_url):
    with redis.Redis.from_url(redis_url) as client:

        async def start(**budgets):
            bank = Bank(connect(await serve("state", redis_url=redis_url, budgets=budgets)), client)
            return bank, await hold_run(bank.channel)

        yield start


async def test_repeats_in_any_order_charge_once(open_bank):
    bank, run = await open_bank(user={"tokens": 100})
    assert [await bank.reserve(run, "a", 90) for _ in range(2)] == ["RESERVED", "RESERVED"]
    assert await bank.standing() == (0, 90)
    first, second = [await bank.settle("a", 85) for _ in range(2)]
    assert (len(first.warned), second) == (1, first)
    await bank.reserve(run, "a", 90)
    await bank.settle("overtaken", 0)
    await bank.reserve(run, "overtaken", 5)
    assert await bank.standing() == (85, 0)
    assert all(bank.redis.ttl(key) > 0 for key in nonempty(bank.redis.keys("*:reservation*")))


async def test_an_estimate_is_reserved_in_every_scope_or_in_none(open_bank):
    bank, run = await open_bank(user={"tokens": 1000}, agent={"tokens": 100})
    verdicts = await asyncio.gather(*(bank.reserve(run, str(number), 30) for number in range(50)))
    assert sorted(verdicts) == ["CROWDED"] * 47 + ["RESERVED"] * 3
    assert await bank.reserve(run, "large", 101) == "SPENT"
    assert (await bank.standing(), await bank.standing(AGENT)) == ((0, 90), (0, 90))
    assert await bank.reserve(await hold_run(bank.channel, tenant="another"), "0", 100) == "RESERVED"
    assert await bank.standing() == (0, 90)


async def test_a_reservation_lasts_as_long_as_its_lease_and_a_late_report_corrects_its_charge(open_bank):
    bank, run = await open_bank(user={"tokens": 100})
    await bank.reserve(run, "a", 90)
    bank.make_due("*:reservations:*")
    assert await bank.standing() == (0, 90)
    await run.succeed()
    bank.make_due("*:reservations:*")
    assert await bank.standing() == (10, 0)
    for _ in range(2):
        await bank.settle("a", 60)
    assert await bank.standing() == (60, 0)


async def test_a_new_period_wakes_a_paused_run_and_the_other_periods_keep_their_counts(open_bank):
    bank, run = await open_bank(user={"tokens": 100, "per": "day"})
    await bank.spend(run, "a", 70)
    await bank.pause(run, 50)
    await bank.sweep()
    assert (await run.read()).state == run_pb2.RUN_STATE_PAUSED
    bank.move_back(budget_pb2.BUDGET_PERIOD_DAY)
    assert bank.redis.keys("*:timers")
    bank.make_due("*:timers")
    await bank.sweep()
    assert ((await run.read()).state, await bank.standing()) == (run_pb2.RUN_STATE_QUEUED, (0, 0))
    assert bank.redis.keys("*:timers") == []
    await bank.budgets.SetBudget(budget_pb2.SetBudgetRequest(**USER, per="BUDGET_PERIOD_TOTAL"))
    assert await bank.standing() == (70, 0)


async def test_a_limit_that_is_raised_just_before_the_pause_lands_still_wakes_the_run(open_bank):
    bank, run = await open_bank(user={"tokens": 10})
    await bank.budgets.SetBudget(budget_pb2.SetBudgetRequest(**USER, tokens=50))
    await bank.pause(run, 50)
    await asyncio.gather(bank.sweep(), bank.sweep())
    woken = await run.read()
    assert (woken.state, woken.segment) == (run_pb2.RUN_STATE_QUEUED, 2)


async def test_a_breaker_closes_after_its_cool_down(open_bank):
    bank, run = await open_bank(agent={"breaker": {"tokens": 100, "cooldown": "50ms"}})
    assert [len((await bank.spend(run, id, 50)).tripped) for id in "abc"] == [0, 0, 1]

    async def accepted():
        try:
            return await hold_run(bank.channel, "s2")
        except CostBreakerOpen:
            return None

    assert not (await bank.spend(await eventually(accepted), "d", 50)).tripped


def test_a_month_is_a_calendar_month(standalone_url):
    source = (resources.files("stepwell_state") / "lua/lib/accounts.lua").read_text()
    function = source[source.index("local function month_of") : source.index("local today")]
    script = function + "local months = {} for day = 0, 49999 do months[day + 1] = month_of(day) end return months"
    with redis.Redis.from_url(standalone_url) as client:
        months = client.eval(script, 0)
    days = map(functools.partial(datetime.datetime.fromtimestamp, tz=datetime.UTC), range(0, 50_000 * 86_400, 86_400))
    assert len({month - 12 * day.year - day.month for month, day in zip(months, days, strict=True)}) == 1
