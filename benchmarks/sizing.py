"""Measures how much of Redis's memory a session takes, for a few shapes of conversation."""

import argparse
import asyncio
from collections import Counter
from pathlib import Path

from redis.asyncio import Redis

from benchmarks.graphs import noise
from stepwell import AsyncClient
from stepwell.testing import Deployment

SHAPES = {
    "1 turn": ("long", 1),
    "10 turns": ("long", 10),
    "50 turns": ("long", 50),
    "1 turn with 5 tool calls": ("guarded", 1),
}
PARTS = ("state", "toolgateway", "observer", "events")
# Enough sessions to make the indexes of nearly every partition, which are no session's own.
WARM_UP = 1024


async def converse(client, agent, turns, sessions):
    room = asyncio.Semaphore(32)

    async def one_session():
        session = None
        async with room:
            for _ in range(turns):
                run = await client.submit(agent, {"messages": [("user", noise(1024))]}, session=session)
                if (result := await run.wait(timeout=300)).state != "SUCCEEDED":
                    raise RuntimeError(f"a run of {agent} ended as {result.state}: {result.error}")
                session = result.session

    await asyncio.gather(*(one_session() for _ in range(sessions)))


async def stored(redis):
    """The bytes of each part, once the observer has emptied the feed."""
    while any([await redis.xlen(feed) for feed in await redis.keys("stepwell:state:*:feed")]):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    keys, sizes = await redis.keys(), Counter()
    pipeline = redis.pipeline(transaction=False)
    for key in keys:
        pipeline.memory_usage(key, samples=0)
    for key, size in zip(keys, await pipeline.execute(), strict=True):
        _, service, _, kind, *_ = key.decode().split(":")
        sizes["events" if kind == "events" else service] += size or 0
    return sizes, (await redis.info("memory"))["used_memory"]


async def measure(deployment, runs):
    async with AsyncClient(deployment.address) as client, Redis.from_url(deployment.redis_url) as redis:
        await converse(client, "long", 1, WARM_UP)
        print(f"{'kB for each session':28}{''.join(f'{name:>12}' for name in (*PARTS, 'all keys', 'used_memory'))}")
        for name, (agent, turns) in SHAPES.items():
            (before, used_before), sessions = await stored(redis), max(1, runs // turns)
            await converse(client, agent, turns, sessions)
            after, used = await stored(redis)
            parts = [after[part] - before[part] for part in PARTS]
            row = (size / sessions / 1000 for size in (*parts, sum(parts), used - used_before))
            print(f"{name:28}{''.join(f'{size:12.1f}' for size in row)}", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.sizing", description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="for each shape")
    options = parser.parse_args()
    with Deployment(Path(__file__).with_name("stepwell.toml")) as deployment:
        asyncio.run(measure(deployment, options.runs))


if __name__ == "__main__":
    main()
