"""What is run, and how one system is measured on it."""

import asyncio
import gc
import importlib
import math
import os
import time
import uuid
from dataclasses import dataclass

import psutil
import uvloop

from benchmarks.graphs import ROUNDS, noise

_WARM_UP_RUNS = 10
# Long enough for work that follows a run, such as storing its trace, to be counted.
_SETTLE_SECONDS = 0.5


@dataclass(frozen=True)
class Workload:
    agent: str
    at_once: int
    runs: int
    steps: int = 2 * ROUNDS + 1
    one_session: bool = False


WORKLOADS = {
    "lean-1": Workload("lean", at_once=1, runs=200),
    "lean-64": Workload("lean", at_once=64, runs=1280),
    "guarded-1": Workload("guarded", at_once=1, runs=100),
    "guarded-64": Workload("guarded", at_once=64, runs=640),
    "slow-500": Workload("slow", at_once=500, runs=1500),
    "long": Workload("long", at_once=1, runs=500, steps=1, one_session=True),
}


@dataclass(frozen=True)
class Sample:
    cpu_ms_a_step: dict[str, float]
    """By process."""
    runs_a_second: float
    latencies_ms: list[float]
    """In the order that the runs ended."""
    stored_growth: int | None

    def percentile(self, share):
        return sorted(self.latencies_ms)[math.ceil(share * len(self.latencies_ms)) - 1]


def measure(system, workload):
    """Call this in a process of its own, which gets the event loop and the collector of Stepwell's services."""
    gc.set_threshold(50_000, 20, 100)
    return uvloop.run(_measure(importlib.import_module(f"benchmarks.systems.{system}"), workload))


async def _measure(module, workload):
    async with module.start() as system:
        await _drive(system, workload, max(_WARM_UP_RUNS, workload.at_once))
        await asyncio.sleep(_SETTLE_SECONDS)
        gc.freeze()
        stored_before, cpu_before, start = await system.stored_bytes(), _cpu_seconds(system), time.perf_counter()
        latencies = await _drive(system, workload, workload.runs)
        seconds = time.perf_counter() - start
        await asyncio.sleep(_SETTLE_SECONDS)
        cpu, stored = _cpu_seconds(system), await system.stored_bytes()
    return Sample(
        {name: 1000 * (cpu[name] - cpu_before[name]) / (workload.runs * workload.steps) for name in cpu},
        workload.runs / seconds,
        latencies,
        None if stored is None else stored - stored_before,
    )


async def _drive(system, workload, runs):
    latencies, turns, prefix = [], iter(range(runs)), uuid.uuid4().hex

    async def caller():
        for turn in turns:
            session, start = prefix if workload.one_session else f"{prefix}-{turn}", time.perf_counter()
            messages = await system.run(workload.agent, session, noise(200))
            latencies.append(1000 * (time.perf_counter() - start))
            expected = (workload.steps + 1) * (turn + 1 if workload.one_session else 1)
            if len(messages) != expected:
                raise RuntimeError(f"a run of {workload.agent} left {len(messages)} messages, not {expected}")

    await asyncio.gather(*(caller() for _ in range(workload.at_once)))
    return latencies


def _cpu_seconds(system):
    """User and system time, with that of ended children, such as the fork in which Redis rewrites its file."""
    pids = {"client": os.getpid(), **system.servers}
    return {name: sum(psutil.Process(pid).cpu_times()[:4]) for name, pid in pids.items()}
