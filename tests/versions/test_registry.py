"""Which version is current, who may claim a run, and each version's figures, as the state service has them."""

import pytest
import sqlalchemy

from stepwell.errors import WrongRunState
from stepwell.v1.cluster_pb2 import HeartbeatRequest, MeasureVersionsRequest
from stepwell.v1.run_pb2 import Usage
from stepwell.v1.scheduler_pb2 import ListVersionsRequest, RingMember, VersionState
from stepwell_state.tables import RUNS
from stepwell_state.version_figures import measure_versions
from tests.state.conftest import start, state  # noqa: F401
from tests.state.driver import TENANT, claimant
from tests.support.waiting import eventually

LONG = 600_000


@pytest.fixture
def ring(state):  # noqa: F811
    return Ring(state)


class Ring:
    """Plays schedulers of the agent "support". Each method gives the versions' states afterwards."""

    def __init__(self, driver):
        self.state = driver

    async def beat(self, name="", version="", *, lease_ms=LONG, wait_ms=LONG, kept=False, draining=False, **fields):
        member = RingMember(name=name, agents={"support": version}, kept=kept, draining=draining)
        request = HeartbeatRequest(member=member, lease_ms=lease_ms, restart_wait_ms=wait_ms, **fields)
        versions = (await self.state.cluster.Heartbeat(request)).versions
        return {one.version: VersionState.Name(one.state).removeprefix("VERSION_STATE_") for one in versions}

    async def crash(self, name, version, **fields):
        async def has_lapsed():
            return name not in [one.name for one in (await self.state.heartbeat(name="")).members]

        await self.beat(name, version, lease_ms=1, **fields)
        await eventually(has_lapsed)
        return await self.beat()

    async def roll_out(self):
        await self.beat("a", "v1")
        assert await self.beat("b", "v2") == FORWARD

    async def handed_back(self):
        await self.state.release(lease := await self.state.running(), "QUEUED")
        return lease.run_id


FORWARD, BACK = {"v1": "SERVING", "v2": "CURRENT"}, {"v1": "CURRENT", "v2": "SERVING"}


async def test_more_schedulers_of_an_old_version_are_no_rollback_unless_they_name_a_new_deploy(ring):
    await ring.roll_out()
    assert await ring.beat("c", "v1") == await ring.beat("a", "v1", lease_ms=0) == await ring.beat("a", "v1") == FORWARD
    assert await ring.beat("d", "v1", deploy_id="7") == BACK
    assert await ring.beat("e", "v2", deploy_id="8") == await ring.beat("f", "v1", deploy_id="7") == FORWARD


@pytest.mark.parametrize(("wait_ms", "name", "then"), [(LONG, "c", FORWARD), (0, "a", FORWARD), (0, "c", BACK)])
async def test_a_crashed_scheduler_that_is_replaced_in_time_or_by_name_is_no_rollback(ring, wait_ms, name, then):
    await ring.roll_out()
    assert (await ring.crash("a", "v1", wait_ms=wait_ms)).get("v1") == ("RESTARTING" if wait_ms else None)
    assert await ring.beat(name, "v1") == then


async def test_a_version_that_drains_is_gone_at_once_and_its_return_is_a_rollback(ring):
    await ring.roll_out()
    assert await ring.beat("a", "v1", draining=True) == await ring.crash("a", "v1", draining=True) == {"v2": "CURRENT"}
    assert await ring.beat("a", "v1") == BACK


async def test_a_scheduler_that_stops_for_a_fault_is_waited_for_until_its_name_has_other_code(ring):
    await ring.roll_out()
    for lease_ms in (LONG, 0):
        assert (await ring.beat("a", "v1", draining=True, restarting=True, lease_ms=lease_ms))["v1"] == "RESTARTING"
    assert await ring.beat("a", "v2") == {"v2": "CURRENT"}


async def test_a_kept_version_is_never_current_and_does_not_hide_a_rollback(ring):
    assert await ring.beat("k", "v1", kept=True) == {"v1": "SERVING"}
    assert await ring.beat("b", "v2") == await ring.beat("l", "v1", kept=True) == FORWARD
    assert await ring.beat("a", "v1") == BACK


async def test_only_its_own_version_claims_a_run_until_that_is_gone_and_then_only_the_current_one(ring):
    run_id = await ring.handed_back()
    await ring.roll_out()
    await ring.beat("k", "v0", kept=True)
    assert [ticket.agent_version for ticket in (await ring.state.sweep()).tickets] == ["v1"]
    for change in (ring.beat(), ring.crash("a", "v1")):
        await change
        with pytest.raises(WrongRunState):
            await ring.state.claim(run_id, version="v2")

    await ring.beat("a", "v2")
    with pytest.raises(WrongRunState):
        await ring.state.claim(run_id, version="v0")
    for _ in range(2):
        run = (await ring.state.claim(run_id, version="v2", token="repeated")).run.run
        assert [(one.from_version, one.to_version) for one in run.version_changes] == [("v1", "v2")]


async def test_each_versions_runs_are_counted_and_measured_within_the_tenant(ring):
    async def measure(tenant=TENANT, **wanted):
        request = MeasureVersionsRequest(tenant=tenant, filter=ListVersionsRequest(**wanted))
        return {one.version: one for one in (await ring.state.cluster.MeasureVersions(request)).versions}

    await ring.beat("b", "v2")
    times = []
    for number, end in enumerate(["SUCCEEDED"] * 3 + ["FAILED ERROR", "CANCELLED", "PAUSED INTERRUPT"]):
        await ring.state.release(lease := await ring.state.running(f"s{number}"), end, usage=Usage(usd=number))
        *_, began, ended = (await ring.state.read(lease.run_id, with_phases=True)).run.phases
        times.append(ended.start_time.ToMicroseconds() - began.start_time.ToMicroseconds())
    await ring.state.submit(tenant="other", claimant=claimant())

    found = await measure()
    v1 = found["v1"]
    assert (list(found), found["v2"].HasField("failure_rate")) == (["v2", "v1"], False)
    assert (v1.unfinished_runs, v1.succeeded_runs, v1.failed_runs, v1.failure_rate, v1.mean_usd) == (1, 3, 1, 0.25, 1.5)
    assert [one.ToMicroseconds() for one in (v1.median_latency, v1.p95_latency)] == sorted(times[:3])[1:]
    later = (await measure("", since_time=ended.start_time))["v1"]
    assert (later.unfinished_runs, later.succeeded_runs, await measure(agent="another")) == (2, 0, {})
    assert [(await ring.state.find_runs(agent_version=one, count=True)).count for one in ("v1", "v2")] == [6, 0]


@pytest.mark.parametrize("agent", ["", "support"])
@pytest.mark.parametrize("tenant", ["", TENANT])
async def test_the_figures_are_read_without_a_walk_through_old_runs(tenant, agent):
    class Explaining:
        async def fetch(self, query):
            connection.execute(query)
            return []

    def explain(_, cursor, statement, parameters, *rest):
        plans.extend(row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    plans, engine = [], sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        RUNS.create(connection)
        sqlalchemy.event.listen(connection, "before_cursor_execute", explain)
        await measure_versions(Explaining(), [], MeasureVersionsRequest(tenant=tenant, filter={"agent": agent}))

    unfinished, ended = (plan for plan in plans if RUNS.name in plan)
    assert ("state=?" in unfinished, "created_us>?" in ended) == (True, True), plans
