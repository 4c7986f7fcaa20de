"""Measures, with default settings, how long the runs of a scheduler that goes away stand still."""

import asyncio
import random
import signal
import time
from pathlib import Path

from chaos.cluster import Cluster, start_cluster
from chaos.history import History
from chaos.plans import TENANTS, Plan
from stepwell import AsyncRunHandle, RunState

_RUNS = 24
_STEPS = [["reserve"]] * 12
_PATIENCE_SECONDS = 120


async def measure_recovery(
    folder: Path, history: History, *, seed: int, rounds: int, schedulers: int, sqlite: bool
) -> dict[signal.Signals, list[float]]:
    """For each run that moved, the seconds to its next step: from a SIGKILL, or from its step's end after a SIGTERM."""
    chance = random.Random(seed)
    delays: dict[signal.Signals, list[float]] = {signal.SIGKILL: [], signal.SIGTERM: []}
    async with start_cluster(folder, history, schedulers, {}, sqlite=sqlite) as cluster:
        for round in range(rounds):
            for number, taken in delays.items():
                taken += await _lose_a_scheduler(cluster, number, f"{number.name}-{round}", chance)
    return delays


async def _lose_a_scheduler(cluster: Cluster, number: signal.Signals, name: str, chance: random.Random) -> list[float]:
    process = chance.choice(cluster.schedulers)
    pid, runs = await process.ready(), []
    for plan in (Plan(f"{name}-{index}", 0, _STEPS) for index in range(_RUNS)):
        runs.append(
            await cluster.clients[TENANTS[0]].submit("clerk", {"messages": [("user", plan.text)]}, session=plan.session)
        )
    # So that the signal comes at any point between two heartbeats.
    await asyncio.sleep(chance.uniform(0.5, 1.5))
    signalled = time.time()
    async with process.down(number):
        for run in runs:
            if (ended := await run.wait(_PATIENCE_SECONDS)).state is not RunState.SUCCEEDED:
                raise RuntimeError(f"run {run.id} is {ended.state}: {ended.error}")
    delays = []
    for run in runs:
        entries = cluster.ledger.read(run.session)
        before, after = ([one["time"] for one in entries if (one["pid"] == pid) is there] for there in (True, False))
        if before and after:
            stopped = signalled if number is signal.SIGKILL else await _end_of_step(run, max(before))
            delays.append(min(after) - stopped)
    return delays


async def _end_of_step(run: AsyncRunHandle, moment: float) -> float:
    steps = (await run.trace()).steps
    ends = (step.start_time + step.wait + step.duration for step in steps if step.start_time.timestamp() <= moment)
    return max(ends).timestamp()
