"""A service's dealings with Redis, seen through the state service."""

import asyncio

import pytest
import redis

from stepwell.errors import ConfigError, Unavailable
from stepwell.v1.cluster_pb2 import HeartbeatRequest
from tests.state.driver import Driver, checkpoint
from tests.support.redis import free_port, redis_server
from tests.support.waiting import eventually


async def test_an_absent_redis_is_named_without_its_password(serve):
    port = free_port()

    with pytest.raises(ConfigError, match=f"cannot use Redis at redis://127.0.0.1:{port} ") as caught:
        await serve("state", redis_url=f"redis://user:hunter2@127.0.0.1:{port}")
    assert "hunter2" not in str(caught.value)
    with pytest.raises(ConfigError, match="malformed"):
        await serve("state", redis_url="127.0.0.1")


async def test_an_eviction_policy_and_a_newer_format_are_refused_at_start(serve, tmp_path):
    with redis_server(tmp_path, "--maxmemory-policy", "allkeys-lru") as url, redis.Redis.from_url(url) as client:
        with pytest.raises(ConfigError, match="noeviction"):
            await serve("state", redis_url=url)
        client.config_set("maxmemory-policy", "noeviction")
        client.set("stepwell:state:{format}:version", 99)
        with pytest.raises(ConfigError, match="format 99"):
            await serve("state", redis_url=url)


@pytest.mark.parametrize("cluster", [False, True])
async def test_a_run_goes_on_after_redis_is_killed_and_restarted(serve, connect, tmp_path, cluster):
    port, durable = free_port(), ("--appendonly", "yes", "--appendfsync", "always")
    with redis_server(tmp_path, *durable, port=port, cluster=cluster) as url:
        state = Driver(connect(await serve("state", redis_url=url)), None)
        lease = await state.running()
        await state.commit(lease, checkpoints=[checkpoint("1")])

    with pytest.raises(Unavailable):
        await state.cluster.Heartbeat(HeartbeatRequest(), timeout=0.2)

    async def hints_flow():
        async with state.subscribed() as call:
            await state.heartbeat(name=str(free_port()))
            return getattr(await call.read(), "ring_changed", False)

    with redis_server(tmp_path, *durable, port=port, cluster=cluster):
        assert await eventually(hints_flow)
        assert (await state.release(lease)).run.checkpoint_id == "1"


async def test_a_stream_outlasts_many_keepalives_and_socket_timeouts_of_silence(serve, connect, redis_url):
    host = await serve("state", redis_url=f"{redis_url}?socket_timeout=0.5", keepalive=0.1)
    state = Driver(connect(host), None)
    async with state.subscribed() as call:
        reading = asyncio.create_task(call.read())
        assert not (await asyncio.wait([reading], timeout=1.5))[0]

        run_id = await state.queued()

        assert (await reading).tickets[0].run.run_id == run_id
