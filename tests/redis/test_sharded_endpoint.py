"""A Redis that is sharded behind one endpoint."""

import asyncio
import zlib

import pytest
import redis
from structlog.testing import capture_logs

from stepwell._redis import sharding
from stepwell.errors import ConfigError
from tests.redis import scenario
from tests.redis.proxy import by_hash_tag, sharded_redis
from tests.support.waiting import eventually


@pytest.mark.slow
async def test_every_kind_of_run_ends_though_one_shards_hints_are_lost(tmp_path):
    def run_all(url):
        with scenario.deploy(tmp_path, url) as stepwell:
            scenario.finish(stepwell.client, tmp_path, scenario.begin(stepwell.client))

    async with sharded_redis(tmp_path) as proxy:
        await asyncio.to_thread(run_all, proxy.url)

        for port in proxy.ports:
            with redis.Redis("127.0.0.1", port) as shard:
                assert shard.keys("stepwell:state:*:run:*")


async def finds_all_it_queues(state):
    queued = {await state.queued(str(session)) for session in range(20)}
    return queued == {run.id for run in (await state.find_runs()).runs}


async def test_runs_are_found_on_every_shard(tmp_path, services):
    async with sharded_redis(tmp_path) as proxy:
        state, _ = await services(proxy.url)

        assert await finds_all_it_queues(state)


async def test_a_shard_that_is_added_later_is_noticed(tmp_path, services, monkeypatch):
    monkeypatch.setattr(sharding, "WATCH_SECONDS", 0.05)
    async with sharded_redis(tmp_path, lambda key: 0) as proxy:
        state, _ = await services(proxy.url)
        with capture_logs() as logs:
            proxy.shard_of = lambda key: 0 if b"{format}" in key else by_hash_tag(key)
            await eventually(lambda: sum("is sharded" in line["event"] for line in logs) == 2)

        assert await finds_all_it_queues(state)


@pytest.mark.parametrize(
    ("shard_of", "replicas", "cause"),
    [(lambda key: zlib.crc32(key) % 2, 0, "standard hashing policy"), (by_hash_tag, 1, "unset redis_replicas")],
)
async def test_what_cannot_work_is_refused_at_start(tmp_path, serve, shard_of, replicas, cause):
    async with sharded_redis(tmp_path, shard_of) as proxy:
        with pytest.raises(ConfigError, match=cause):
            await serve("state", redis_url=proxy.url, redis_replicas=replicas)
