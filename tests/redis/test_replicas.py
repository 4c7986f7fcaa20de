"""`redis_replicas`: what waits for a replica, and what does not."""

import asyncio
import contextlib
import signal

import pytest

from stepwell._redis import database
from stepwell._redis import server_settings as redis_settings
from stepwell._wire.ids import derive_run_id
from stepwell.errors import Unavailable
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import AcceptRunRequest
from tests.redis.servers import Farm
from tests.state.driver import TENANT, checkpoint
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    """Valkey, whose WAIT counts only a connection's own writes. That of Redis 7.0 counts all that came before."""
    with Farm("valkey", tmp_path_factory.mktemp("farm")) as farm:
        farm.primary = farm.server()
        farm.follower = farm.replica(farm.primary)
        yield farm


@pytest.fixture
async def replicated(farm, services, monkeypatch):
    """Services that find the replica by themselves, have one connection each, and whose WAIT does not time out."""
    monkeypatch.setattr(database, "_REPLICAS_WAIT_MS", 600_000)
    monkeypatch.setattr(redis_settings, "_MAX_LAG_SECONDS", 600)
    farm.primary.admin.flushall()
    return await services(farm.url(farm.primary, socket_timeout=600), redis_pool_size=1)


@contextlib.asynccontextmanager
async def held_up(farm, call):
    """Within the block the replica is frozen, and the call waits for it. Afterwards the call has ended."""
    farm.follower.process.send_signal(signal.SIGSTOP)
    task = asyncio.create_task(call)
    try:
        await eventually(lambda: task.done() or farm.primary.admin.info()["blocked_clients"])
        yield task
        assert not task.done()
    finally:
        farm.follower.process.send_signal(signal.SIGCONT)
        await task


async def test_a_submit_waits_for_the_replica_while_leases_are_renewed_and_reads_go_on(farm, replicated):
    state, caller = replicated
    lease = await state.running("other")

    async with held_up(farm, state.queued()) as submit:
        assert not (await state.heartbeat(lease)).lost
        assert await state.status(lease.run_id) == "RUNNING"
        assert await caller.begin(effect="read") == "RUN"

    assert farm.follower.admin.keys(f"*:run:*{submit.result()}")


async def test_a_write_waits_for_its_claim_its_checkpoint_and_its_intent(farm, replicated):
    state, caller = replicated

    async with held_up(farm, state.claim(await state.queued())) as claim:
        pass
    async with held_up(farm, state.commit(claim.result().lease, checkpoints=[checkpoint("1")])):
        pass
    async with held_up(farm, caller.begin()) as begin:
        pass

    assert begin.result() == "RUN"


async def test_a_repeat_that_writes_nothing_waits_for_what_another_connection_wrote(farm, replicated, services):
    state, _ = replicated
    hasty, _ = await services(farm.url(farm.primary))
    await state.queued("loads the script")

    async def submit_twice():
        return await hasty.queued(request="same"), await state.queued(request="same")

    async with held_up(farm, submit_twice()) as both:
        pass

    assert len(set(both.result())) == 1


async def test_too_few_replicas_are_an_outage_that_says_so(farm, services, monkeypatch):
    monkeypatch.setattr(database, "_REPLICAS_WAIT_MS", 50)
    state, _ = await services(farm.url(farm.primary), redis_replicas=2)
    run = Run(id=derive_run_id(TENANT, "s", "r"), session_id="s")

    with pytest.raises(Unavailable, match="of the 2 replicas that redis_replicas asks for"):
        await state.runs.AcceptRun(AcceptRunRequest(tenant=TENANT, run=run), timeout=1.5)


async def test_a_primary_that_refuses_writes_for_a_while_is_waited_for(farm, services):
    state, _ = await services(farm.url(farm.primary))
    admin = farm.primary.admin

    admin.config_set("min-replicas-to-write", 2)
    submit = asyncio.create_task(state.queued("refused"))
    try:
        await eventually(lambda: "errorstat_NOREPLICAS" in admin.info("errorstats"))
    finally:
        admin.config_set("min-replicas-to-write", 0)

    assert await state.status(await submit) == "QUEUED"


async def test_by_default_runs_go_on_once_the_last_replica_has_gone_silent(farm, services):
    farm.primary.admin.flushall()
    state, _ = await services(farm.url(farm.primary))
    farm.follower.process.send_signal(signal.SIGSTOP)
    try:
        assert await state.status(await state.queued()) == "QUEUED"
    finally:
        farm.follower.process.send_signal(signal.SIGCONT)


async def test_by_default_a_user_that_may_not_wait_is_served_all_the_same(farm, services):
    admin = farm.primary.admin
    admin.flushall()
    await eventually(lambda: admin.info()["slave0"]["lag"] <= 1)
    admin.execute_command("ACL SETUSER default -wait")
    try:
        state, _ = await services(farm.url(farm.primary))
        assert await state.status(await state.queued()) == "QUEUED"
    finally:
        admin.execute_command("ACL SETUSER default +wait")
