"""One scheduler with many runs in hand, a deep queue, or many sessions stored."""

import asyncio

from benchmarks import meter
from benchmarks.graphs import noise
from benchmarks.systems.stepwell import succeeded
from benchmarks.workloads import WORKLOADS, Workload, asking, cpu_ms_since, drive

LEAN = WORKLOADS["lean-64"]
_PATIENCE_SECONDS = 500


async def waiting(system, runs, hold_seconds):
    await drive(system, WORKLOADS["guarded-1"], 1, runs=1)
    idle = meter.memory_mb(system.servers)
    handles = await _hold(system, runs)
    await asyncio.sleep(hold_seconds)
    full = meter.memory_mb(system.servers)
    await system.client.submit("gated", asking("go"), stream=True)
    for handle in handles:
        succeeded(await handle.wait(_PATIENCE_SECONDS))
    # State counts a renewal that came too late, and the scheduler a run that it had to take again.
    late = await system.metric("state", "stepwell_leases_lost_total")
    retaken = await system.metric("scheduler", "stepwell_runs_recovered_total")
    return {
        "runs": runs,
        "scheduler_mb": full["scheduler"],
        "kb_a_run": 1000 * (full["scheduler"] - idle["scheduler"]) / runs,
        "memory_mb": full,
        "leases_lost": max(late, retaken),
    }


async def queued(system, size, runs):
    """CPU ms a step for `runs` at the head of a queue of `size`. The scheduler must have room for just 64."""
    blockers = await _hold(system, LEAN.at_once)
    handles = await _submit(system, "lean", size)
    await asyncio.gather(*(blocker.cancel() for blocker in blockers))

    async def once_past(place):
        succeeded(await handles[place].wait(_PATIENCE_SECONDS))
        cpu = meter.cpu_seconds(system.servers).total()
        return cpu, await system.metric("scheduler", "stepwell_runs_released_total", state="SUCCEEDED")

    cpu_before, done_before = await once_past(LEAN.at_once)
    cpu, done = await once_past(LEAN.at_once + runs)
    return 1000 * (cpu - cpu_before) / ((done - done_before) * LEAN.steps)


async def stored(system, size, runs):
    """CPU ms a step with `size` sessions of one turn stored."""
    await drive(system, Workload("long", LEAN.at_once, seconds=0, steps=1), LEAN.at_once, runs=size)
    await drive(system, LEAN, LEAN.at_once, runs=LEAN.at_once)
    before = await meter.settled_cpu_seconds(system.servers)
    await drive(system, LEAN, LEAN.at_once, runs=runs)
    return sum((await cpu_ms_since(before, system, runs * LEAN.steps)).values())


async def _hold(system, runs):
    """Runs that are all inside their model call."""
    handles = await _submit(system, "gated", runs)
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while await system.metric("scheduler", "stepwell_slots_in_use") < runs:  # noqa: ASYNC110
            await asyncio.sleep(0.5)
    return handles


async def _submit(system, agent, runs):
    room = asyncio.Semaphore(LEAN.at_once)

    async def submit():
        async with room:
            return await system.client.submit(agent, asking(noise(200)), stream=True)

    return await asyncio.gather(*(submit() for _ in range(runs)))
