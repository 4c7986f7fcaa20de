"""What it costs to move sessions out to SQL, and to bring one back."""

import asyncio
import uuid
from statistics import median

from benchmarks import workloads
from benchmarks.workloads import WORKLOADS, timed_run

SOON = {"retention__hot": "1s"}
TURNS = 50
_WARM_UP_TURNS = 10


async def under_way(system, names, scale):
    """Each workload's sample. Its CPU is counted until every session and journal has moved out."""
    return {name: await workloads.measure(system, WORKLOADS[name], scale, system.wait_until_archived) for name in names}


async def first_turn(system, sessions):
    """The time of a turn that finds its session archived, and of the turn straight after it."""
    ids = [str(uuid.uuid4()) for _ in range(sessions)]
    await asyncio.gather(*(_converse(system, id, TURNS) for id in ids))

    async def compare(turn):
        await system.wait_until_archived()
        before = await system.metric("state", "stepwell_sessions_moved_in_total")
        pairs = [[await timed_run(system, "long", id, 2 * (turn + later)) for later in (0, 1)] for id in ids]
        if (moved := await system.metric("state", "stepwell_sessions_moved_in_total") - before) != sessions:
            raise RuntimeError(f"{moved:g} turns found their session archived, and not one for each of {sessions}")
        archived, warm = map(median, zip(*pairs, strict=True))
        return {"warm_ms": warm, "archived_ms": archived, "ratio": archived / warm}

    cached = await compare(TURNS + 1)
    await system.restart("scheduler")
    await _converse(system, str(uuid.uuid4()), _WARM_UP_TURNS)
    return {"in the scheduler's cache": cached, "in no cache": await compare(TURNS + 3)}


async def _converse(system, session, turns):
    for turn in range(1, turns + 1):
        await timed_run(system, "long", session, 2 * turn)
