"""A primary and its replica change places."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell.testing import Deployment
from stepwell.v1.cluster_pb2 import SubscribeResponse
from tests.redis import scenario
from tests.redis.servers import Farm
from tests.state.driver import checkpoint
from tests.support.checks import nonempty
from tests.support.redis import free_port
from tests.support.waiting import eventually, until

RUNS, WRITES = 8, 6


def test_runs_under_way_end_with_each_write_made_once_when_the_primary_dies(tmp_path):
    writes = [[f"pay {run}-{write}" for write in range(WRITES)] for run in range(RUNS)]
    orders = [[*plan[:-2], "rest here", *plan[-2:]] for plan in writes]
    # A lease that lapsed on a slow machine would cut a write off, and pause its run.
    env = {"STEPWELL_REDIS_REPLICAS": "1", "STEPWELL_SCHEDULER__LEASE": "60s"}
    with Farm("redis", tmp_path) as farm:
        primary = farm.server()
        replicas = [farm.replica(primary), farm.replica(primary)]
        sentinel = farm.sentinel(primary)
        url = farm.sentinel_url(sentinel)
        with scenario.deploy(tmp_path, url, using=Deployment, **env) as stepwell, ThreadPoolExecutor(RUNS) as pool:

            def converse(plan):
                run = stepwell.client.submit("shop", scenario.say(", ".join(plan)))
                return [event.state for event in run.events()][-1], scenario.ending(run)

            endings = pool.map(converse, orders)
            until(lambda: len(scenario.ledger(tmp_path)) >= RUNS)
            primary.process.kill()
            (tmp_path / "mended").touch()

            assert list(endings) == [("SUCCEEDED", ", ".join(f"did {one}" for one in plan)) for plan in orders]
            scenario.wait_for_usage(stepwell.client)

        assert scenario.ledger(tmp_path) == sorted(one for plan in writes for one in plan)
        assert sorted(one.admin.info()["role"] for one in replicas) == ["master", "slave"]
        assert [one.denials() for one in (*replicas, sentinel)] == [[], [], []]
        assert not any(secret in nonempty(stepwell.log()) for secret in ("hunter2", "swordfish"))


@pytest.mark.parametrize("fate", ["hangs", "goes on taking writes"])
async def test_pools_scripts_and_hints_leave_a_replaced_primary_that(fate, services, tmp_path):
    with Farm("valkey", tmp_path) as farm:
        old = farm.server()
        new = farm.replica(old)
        sentinel = farm.sentinel(old)
        # With no timeout to help, only the sentinel's word can move the service.
        state, _ = await services(farm.sentinel_url(sentinel, socket_timeout=600))
        lease = await state.running()
        await eventually(lambda: new.admin.keys("*:run:*"))

        async with state.subscribed() as before:
            # The sentinel cannot demote it, or close its connections.
            old.admin.execute_command("ACL SETUSER", "admin", "-replicaof", "-slaveof", "-client|kill")
            sentinel.admin.execute_command("SENTINEL", "FAILOVER", "main")
            if fate == "hangs":
                old.process.send_signal(signal.SIGSTOP)
                assert await state.status(lease.run_id) == "RUNNING"
            while isinstance(await before.read(), SubscribeResponse):
                pass

        assert (await state.release(lease, checkpoints=[checkpoint("1")])).run.checkpoint_id == "1"
        assert new.admin.keys("*:checkpoints:*")
        async with state.subscribed() as after:
            run_id = await state.queued("next")
            assert (await after.read()).tickets[0].run.run_id == run_id


async def test_a_name_that_is_pointed_at_the_new_primary_is_looked_up_again(services, tmp_path):
    with Farm("redis", tmp_path) as farm:
        old = farm.server()
        new = farm.replica(old)
        state, _ = await services(farm.url(old))
        lease = await state.running()
        await eventually(lambda: new.admin.keys("*:run:*"))

        new.admin.replicaof("NO", "ONE")
        # Open connections outlive a change of port, as they do a change of what a name points at.
        old.admin.config_set("tls-port", free_port())
        new.admin.config_set("tls-port", old.port)
        old.admin.replicaof("127.0.0.1", old.port)

        assert (await state.release(lease, checkpoints=[checkpoint("1")])).run.checkpoint_id == "1"
        assert new.admin.keys("*:checkpoints:*")
