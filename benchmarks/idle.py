"""What a deployment uses while nobody calls it."""

import asyncio
import time

from benchmarks import meter, workloads

_WIND_DOWN_SECONDS = 5
"""The services' loops keep their pace for a few seconds after the last run."""


async def measure(system, sessions, seconds):
    guarded = workloads.WORKLOADS["guarded-64"]
    await workloads.drive(system, guarded, guarded.at_once, runs=sessions)
    await system.wait_for_observer()
    await asyncio.sleep(_WIND_DOWN_SECONDS)
    before, start = await meter.settled_cpu_seconds(system.servers), time.perf_counter()
    await asyncio.sleep(seconds)
    after, seconds = meter.cpu_seconds(system.servers), time.perf_counter() - start
    return {"percent_of_a_core": {name: 100 * (after[name] - before[name]) / seconds for name in system.servers}}
