"""Permits, on a lone Redis and on a cluster."""

import asyncio

import pytest

from stepwell._archive.keys import ArchiveKey
from stepwell._config import Settings
from stepwell._config.tools import ToolPolicy
from stepwell._redis.database import Database
from stepwell._serving.host import Host
from stepwell_toolgateway import limiter
from stepwell_toolgateway.keys import Key


@pytest.fixture
async def replicas(redis_url, monkeypatch):
    monkeypatch.setattr(limiter, "_ASK_SECONDS", 0.3)
    made = []

    async def setup(host):
        database = await Database.open(host, "toolgateway", Key, ArchiveKey)
        made.extend(limiter.Limiter(database, host.tasks, ageing=30) for _ in range(2))

    async with Host(Settings(redis_url=redis_url), "127.0.0.1", 0).running(setup):
        yield made


async def granted(replicas, policy, count):
    return sum(await asyncio.gather(*(replicas[n % 2].acquire("t", policy, f"call{n}", 0) for n in range(count))))


@pytest.mark.parametrize(
    ("policy", "starts"), [({"max_concurrency": 3}, 3), ({"rate": "4/h"}, 4), ({"rate": "4/h", "burst": 2}, 6)]
)
async def test_a_limit_holds_across_replicas(replicas, policy, starts):
    assert await granted(replicas, ToolPolicy(**policy), 10) == starts


async def test_asking_again_gives_the_same_permit(replicas):
    policy = ToolPolicy(max_concurrency=1)
    assert [await replica.acquire("t", policy, "call", 0) for replica in replicas] == [True, True]


async def test_the_permit_of_a_dead_holder_lapses(replicas, monkeypatch):
    monkeypatch.setattr(limiter, "PERMIT_SECONDS", 1)
    policy = ToolPolicy(max_concurrency=1)
    assert await replicas[0].acquire("t", policy, "dead", 0)
    async with asyncio.timeout(30):
        while not await replicas[1].acquire("t", policy, "next", 0):
            pass


@pytest.mark.parametrize(("text", "rate"), [("5/s", (5, 1)), ("100 / Min", (100, 60)), ("20/10s", (20, 10))])
def test_a_rate_is_read_as_people_write_it(text, rate):
    policy = ToolPolicy(rate=text)
    assert policy.rate == ToolPolicy.model_validate_json(policy.model_dump_json()).rate == rate
