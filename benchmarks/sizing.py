"""Measures what a session takes of Redis's memory and of PostgreSQL's disk, for a few shapes of conversation."""

import argparse
import asyncio
from collections import Counter

from benchmarks.archive import SOON
from benchmarks.graphs import noise
from benchmarks.systems import stepwell

SHAPES = {
    "1 turn": ("long", 1),
    "10 turns": ("long", 10),
    "50 turns": ("long", 50),
    "1 turn with 5 tool calls": ("guarded", 1),
}
# Enough sessions to make the keys of nearly every partition, which are no session's own.
WARM_UP = 1024
_TABLE_SIZES = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"


async def converse(client, agent, turns, sessions):
    room = asyncio.Semaphore(32)

    async def one_session():
        session = None
        async with room:
            for _ in range(turns):
                run = await client.submit(agent, {"messages": [("user", noise(1024))]}, session=session)
                stepwell.succeeded(await run.wait(timeout=300))
                session = run.session

    await asyncio.gather(*(one_session() for _ in range(sessions)))


async def while_live(system):
    await system.wait_for_observer()
    sizes = await system.key_bytes()
    columns = {f"{part} kB": sizes[part] / 1000 for part in ("state", "toolgateway", "events")}
    return columns | {"all keys kB": sizes.total() / 1000, "used_memory kB": await system.redis_bytes() / 1000}


async def once_archived(system):
    await system.wait_until_archived()
    # Dead rows would count by the chance of when autovacuum last ran.
    await system.database.execute("VACUUM FULL")
    disk = Counter()
    for table, size in await system.database.execute(_TABLE_SIZES):
        disk[_part_of(table)] += size / 1000
    columns = {f"{part} kB": disk[part] for part in ("copy", "index", "journal", "traces")}
    return {"Redis bytes": (await system.key_bytes()).total(), **columns, "all disk kB": disk.total()}


def _part_of(table):
    _, service, name = table.split("_", 2)
    of_state = "copy" if name in ("copies", "pages") else "index"
    return {"state": of_state, "toolgateway": "journal", "observer": "traces"}.get(service, "other")


async def measure(title, read, runs, **settings):
    async with stepwell.start(**settings) as system:
        await converse(system.client, "long", 1, WARM_UP)
        before = await read(system)
        print(f"\n{title:28}{''.join(f'{name:>16}' for name in before)}")
        for name, (agent, turns) in SHAPES.items():
            await converse(system.client, agent, turns, sessions := max(1, runs // turns))
            after = await read(system)
            row = ((after[column] - before[column]) / sessions for column in after)
            print(f"{name:28}{''.join(f'{size:16.1f}' for size in row)}", flush=True)
            before = after


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.sizing", description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="for each shape")
    options = parser.parse_args()
    asyncio.run(measure("A live session, in Redis", while_live, options.runs))
    asyncio.run(measure("An archived session", once_archived, options.runs, **SOON))


if __name__ == "__main__":
    main()
