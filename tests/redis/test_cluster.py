"""A Cluster of three primaries."""

import asyncio
import itertools

import pytest
from redis.crc import key_slot

from stepwell._wire.ids import partition_of
from stepwell.errors import ConfigError
from stepwell.testing import Deployment
from tests.redis import scenario
from tests.redis.servers import Farm, node_id, wait_for_replication
from tests.state.driver import TENANT, checkpoint
from tests.support.checks import nonempty
from tests.support.redis import free_port
from tests.support.waiting import eventually


def slot_of(session):
    return key_slot(str(partition_of(TENANT, session)).encode())


def session_on(index):
    return next(name for name in map(str, itertools.count()) if slot_of(name) * 3 // 16384 == index)


def test_every_kind_of_run_ends_on_valkey_with_ids_that_hold_braces_colons_and_emoji(tmp_path):
    with Farm("valkey", tmp_path) as farm:
        nodes = farm.cluster()
        url = farm.url(f"127.0.0.1:{free_port()}", nodes[1])
        with scenario.deploy(tmp_path, url, using=Deployment) as stepwell:
            scenario.finish(stepwell.client, tmp_path, scenario.begin(stepwell.client))
            stepwell.client.session(scenario.ODD).delete()

            assert {"{a}", "a:b", "{a}:b", "}{"} < (left := {one.id for one in stepwell.client.sessions()})
            assert scenario.ODD not in left
        assert all(node.admin.keys("stepwell:state:*:run:*") for node in nodes)
        assert [node.denials() for node in nodes] == [[], [], []]
        assert "hunter2" not in nonempty(stepwell.log())


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    with Farm("redis", tmp_path_factory.mktemp("farm")) as farm:
        farm.nodes = farm.cluster()
        yield farm


async def test_an_eviction_policy_on_any_primary_is_refused(farm, serve):
    farm.nodes[2].admin.config_set("maxmemory-policy", "volatile-lru")
    try:
        with pytest.raises(ConfigError, match="volatile-lru"):
            await serve("state", redis_url=farm.url(farm.nodes[0]))
    finally:
        farm.nodes[2].admin.config_set("maxmemory-policy", "noeviction")


async def test_a_commit_waits_while_its_slot_is_half_moved(farm, services):
    state, _ = await services(farm.url(*farm.nodes))
    source, target = farm.nodes[1:]
    lease = await state.running(session := session_on(1))
    slot = slot_of(session)
    target.admin.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source))
    source.admin.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target))

    def move(keys):
        source.admin.execute_command("MIGRATE", "127.0.0.1", target.port, "", 0, 30_000, *login, "KEYS", *keys)

    login = "AUTH2", "admin", "admin"
    move(source.admin.keys("*:run:*"))
    commit = asyncio.create_task(state.release(lease, checkpoints=[checkpoint("1")]))
    await eventually(
        lambda: commit.done() or source.admin.info("errorstats").get("errorstat_ASK", {}).get("count", 0) > 1
    )
    move(source.admin.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100))
    for node in (target, source, farm.nodes[0]):
        node.admin.execute_command("CLUSTER", "SETSLOT", slot, "NODE", node_id(target))

    assert (await commit).run.checkpoint_id == "1"
    assert await state.status(lease.run_id) == "SUCCEEDED"


async def test_each_primary_waits_for_its_own_replica_which_then_takes_over(farm, services):
    primary = farm.nodes[0]
    replica = farm.cluster_replica(farm.nodes, primary)
    state, caller = await services(farm.url(primary), session_on(0), redis_replicas=1)
    unreplicated = asyncio.create_task(state.queued(session_on(2)))
    await eventually(lambda: farm.nodes[2].admin.info()["blocked_clients"])
    lease = await state.running(session_on(0))
    assert await caller.begin() == "RUN"
    assert not unreplicated.done()
    unreplicated.cancel()

    replica.admin.execute_command("CLUSTER", "FAILOVER")
    wait_for_replication(replica, primary)

    assert await (await caller.successor()).begin() == "UNKNOWN"
    await state.release(lease, checkpoints=[checkpoint("1")])

    replica.process.kill()
    primary.admin.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")

    assert (await state.read(lease.run_id)).run.checkpoint_id == "1"
