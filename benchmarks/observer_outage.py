"""Steady traffic before, during and after a stretch in which the observer is frozen."""

import argparse
import asyncio
import signal
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.graphs import ROUNDS
from stepwell import AsyncClient
from stepwell.testing import Deployment

_RUNS_A_SECOND = 5


async def measure(deployment, seconds):
    async with AsyncClient(deployment.address) as client:
        await _traffic(client, 3)
        stretches = {"before": await _traffic(client, seconds / 2)}
        deployment.kill("observer", signal=signal.SIGSTOP)
        try:
            stretches["during"] = await _traffic(client, seconds)
        finally:
            deployment.kill("observer", signal=signal.SIGCONT)
        stretches["after"] = await _traffic(client, seconds / 2)
        for name, runs in stretches.items():
            times, traces = [1000 * took for _, took in runs], [await run.trace() for run, _ in runs]
            missing = sum(2 * ROUNDS + 1 - len(trace.steps) for trace in traces)
            print(
                f"{name:7}{len(runs):5} runs   p50 {median(times):5.0f} ms   "
                f"p95 {quantiles(times, n=20)[-1]:5.0f} ms   {missing} steps missing"
            )


async def _traffic(client, seconds):
    async def one(delay):
        await asyncio.sleep(delay)
        start = time.perf_counter()
        run = await client.submit("guarded", {"messages": ["Go."]})
        if (result := await run.wait(60)).state != "SUCCEEDED":
            raise RuntimeError(f"a run ended as {result.state}: {result.error}")
        return run, time.perf_counter() - start

    return await asyncio.gather(*(one(number / _RUNS_A_SECOND) for number in range(round(seconds * _RUNS_A_SECOND))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.observer_outage", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long the outage lasts")
    seconds = parser.parse_args().seconds
    with Deployment(Path(__file__).with_name("stepwell.toml")) as deployment:
        asyncio.run(measure(deployment, seconds))
