"""What Redis must hold for a run, and what a crowd of callers costs it in connections."""

import asyncio
import contextlib

import redis

from stepwell.v1.run_pb2 import Usage
from stepwell.v1.run_state_pb2 import CommitRequest, ReadRunRequest, RunRef
from stepwell.v1.run_state_pb2_grpc import RunStateServiceStub
from tests.state.driver import TENANT, token_event
from tests.support.checks import nonempty
from tests.support.waiting import eventually


async def test_a_finished_run_takes_about_a_kilobyte_whatever_its_input(state):
    for _ in range(200):
        lease = await state.running(text="x" * 10_000)
        await state.release(lease, usage=Usage(steps=3, input_tokens=900, output_tokens=90, total_tokens=990))

    lasting = [key for key in state.redis.keys("*") if state.redis.ttl(key) == -1 and not key.endswith(b":feed")]
    assert sum(state.redis.memory_usage(key, samples=0) for key in nonempty(lasting)) / 200 < 1100


async def test_cancelled_calls_and_many_watchers_leak_nothing_and_starve_no_lease(start, redis_url):
    with redis.Redis.from_url(redis_url) as client:
        earlier = client.client_id()  # Connections of earlier tests can still be open.
    state = await start(redis_pool_size=8)
    lease = await state.running()
    unbatched = RunStateServiceStub(state.channel.direct)
    read = ReadRunRequest(run=RunRef(tenant=TENANT, run_id=lease.run_id), after_sequence=0, follower="watcher")
    async with contextlib.AsyncExitStack() as stack:
        watchers = [await stack.enter_async_context(state.subscribed("watcher")) for _ in range(200)]
        tasks = len(asyncio.all_tasks())
        for number in range(1, 11):
            calls = [unbatched.ReadRun(read) for _ in range(101)]
            await calls.pop(0)
            for call in calls:
                call.cancel()
            assert not (await state.heartbeat(lease)).lost
            await unbatched.Commit(CommitRequest(lease=lease, number=number, events=[token_event("a")]))

        assert {len(hints.changed) for hints in await state.hints(*watchers)} == {10}
        # The pool, the subscription, a cluster's seed connection, and this test's own.
        assert 0 < sum(int(one["id"]) > earlier for one in state.redis.client_list()) <= 11
    assert await eventually(lambda: len(asyncio.all_tasks()) < tasks - 150)
