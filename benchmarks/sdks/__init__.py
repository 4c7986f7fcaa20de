"""The CPU that Stepwell adds to a model call through a provider's own SDK, and to the same call through LangChain."""

import collections
import contextlib
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks import meter
from benchmarks.sdks.caller import graph
from benchmarks.systems.stepwell import succeeded
from stepwell import AsyncClient
from stepwell.testing import Deployment
from tests.support.provider import LocalProvider

_CONFIG = Path(__file__).with_name("stepwell.toml")
_REPLY = "Here are five more words. " * 10
_WARM_UP_CALLS = 5


class Case(NamedTuple):
    """One way to call a model."""

    api: str
    streamed: bool
    sync: bool


class Cost(NamedTuple):
    """The CPU ms of one call on LangGraph alone, and what Stepwell adds to that."""

    alone: float
    added: float


async def measure(cases, calls, rounds):
    """Yield each case with its costs through the SDK and through LangChain.

    The arms take turns, in an order that reverses each round, so that a change in the machine's load falls on all.
    """
    with contextlib.ExitStack() as stack:
        # The provider has a process of its own, whose CPU is in no figure.
        provider = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        os.environ.update(env := provider.submit(_start_provider).result())
        deployment = stack.enter_context(Deployment(_CONFIG, env=env))
        async with AsyncClient(deployment.address) as client:
            bench = _Bench(client, {one["service"]: one["pid"] for one in deployment.processes()})
            for case in cases:
                yield case, *await bench.compare(case, calls, rounds)


def _start_provider():
    return LocalProvider(lambda _: _REPLY).__enter__().env


class _Bench:
    """Runs the graph in this process, and in a deployment."""

    def __init__(self, client, servers):
        self._client, self._servers = client, servers

    async def compare(self, case, calls, rounds):
        sdk, langchain = ({**case._asdict(), "through": through} for through in ("sdk", "langchain"))
        arms = [(place, asked) for asked in (sdk, langchain) for place in (self._alone, self._in_stepwell)]
        for place, asked in arms:
            await place(asked, _WARM_UP_CALLS)
        seconds = collections.Counter()
        for _ in range(rounds):
            for place, asked in arms:
                # What a run costs with no call, and what idle servers use meanwhile, is no part of a call's cost.
                seconds[place, asked["through"]] += await place(asked, calls) - await place(asked, 0)
            arms.reverse()
        ms = {arm: 1000 * total / (calls * rounds) for arm, total in seconds.items()}
        return [
            Cost(ms[self._alone, through], ms[self._in_stepwell, through] - ms[self._alone, through])
            for through in ("sdk", "langchain")
        ]

    async def _alone(self, asked, calls):
        start = time.process_time()
        await graph.ainvoke(asked | {"calls": calls})
        return time.process_time() - start

    async def _in_stepwell(self, asked, calls):
        before = meter.cpu_seconds(self._servers)
        handle = await self._client.submit("caller", asked | {"calls": calls})
        succeeded(run := await handle.wait(timeout=300))
        after = await meter.settled_cpu_seconds(self._servers)
        if run.usage.steps != calls or run.usage.estimated:
            raise RuntimeError(f"{calls} calls were not all metered: {run.usage}")
        return sum(after[name] - before[name] for name in self._servers)
