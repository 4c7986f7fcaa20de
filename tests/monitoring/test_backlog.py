"""What state reports of the queue and the feed, with no scheduler and no observer."""

import asyncio

import pytest
import redis
from prometheus_client import REGISTRY

from tests.state.driver import Driver
from tests.support.redis import redis_server


@pytest.fixture
async def state(serve, connect, redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield Driver(connect(await serve("state", redis_url=redis_url, retention={"feed_entries": 4})), client)


async def scrape():
    families = await asyncio.to_thread(list, REGISTRY.collect())
    return {sample.name.removeprefix("stepwell_"): sample.value for family in families for sample in family.samples}


async def test_the_queue_counts_the_runs_of_all_tenants_that_could_start_now(state):
    empty = await scrape()
    first = await state.queued("a")
    await state.queued("a")
    await state.queued("b", tenant="other")
    await state.running("c")
    for ready in state.redis.keys("*:ready"):
        state.redis.zadd(ready, {f"acme {first}": -90e6}, xx=True, incr=True)

    waiting = await scrape()
    await state.claim(first)
    claimed = await scrape()

    assert (empty["queue_depth"], empty["queue_age_seconds"]) == (0, 0)
    assert (waiting["queue_depth"], claimed["queue_depth"]) == (2, 1)
    assert claimed["queue_age_seconds"] < 90 <= waiting["queue_age_seconds"] < 200


async def test_lapsed_leases_and_delays_that_are_over_count_before_any_sweep(state):
    await state.running("held", timeout_ms=1_000_000)
    await state.queued("delayed", delay_ms=600_000)
    assert (await scrape())["queue_depth"] == 0

    state.pass_time(690)
    unswept = await scrape()
    await state.sweep()

    assert unswept["queue_depth"] == (await scrape())["queue_depth"] == 2
    assert 90 <= unswept["queue_age_seconds"] < 200


async def test_the_feed_shows_its_lag_until_it_is_acknowledged_and_its_losses_for_good(state):
    lease = await state.running()
    for _ in range(7):
        await state.commit(lease, trace=b"step")

    read = await state.feed()
    full = await scrape()
    await state.feed(dict(read.cursors))
    empty = await scrape()

    assert (full["feed_entries"], full["feed_fill_ratio"], full["feed_dropped_total"]) == (4, 1, 3)
    assert (empty["feed_entries"], empty["feed_fill_ratio"], empty["feed_dropped_total"]) == (0, 0, 3)
    assert empty["feed_lag_seconds"] == 0 < full["feed_lag_seconds"] < 100


async def test_without_redis_the_queue_is_left_out_and_the_rest_is_served(serve, tmp_path):
    with redis_server(tmp_path) as url:
        await serve("state", redis_url=url)
        assert "queue_depth" in await scrape()

    metrics = await scrape()

    assert "queue_depth" not in metrics
    assert "runs_accepted_total" in metrics
