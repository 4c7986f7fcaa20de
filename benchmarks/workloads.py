"""What is run, and how a started system is measured on it."""

import asyncio
import gc
import itertools
import math
import time
import uuid
from dataclasses import dataclass, replace
from statistics import median

from benchmarks import meter, provider
from benchmarks.figures import percentile
from benchmarks.graphs import ROUNDS, noise

_WARM_UP_SECONDS = 0.5
_WARM_UP_CALLERS = 64
_WARM_UP_TOKENS = 10


@dataclass(frozen=True)
class Workload:
    agent: str
    at_once: int
    seconds: float
    """Callers start runs for this long, so a slow system takes fewer. Each takes at least one, and all are finished."""
    steps: int = 2 * ROUNDS + 1
    tokens: int = 0
    """The length of the answer, if the graph calls the provider."""
    watched: bool = False


# A run takes 2.6 s, so each caller makes two.
_REAL = Workload("real", at_once=16, seconds=4, steps=2 * provider.ROUNDS + 1, tokens=provider.TOKENS)
WORKLOADS = {
    "real-watched": replace(_REAL, watched=True),
    "real-unwatched": _REAL,
    "lean-1": Workload("lean", at_once=1, seconds=2.5),
    "guarded-1": Workload("guarded", at_once=1, seconds=2.5),
    "lean-64": Workload("lean", at_once=64, seconds=6),
    "guarded-64": Workload("guarded", at_once=64, seconds=6),
    "slow-500": Workload("slow", at_once=500, seconds=8),
}


async def measure(system, workload, scale=1.0, finish=None):
    """`finish` waits for any work that follows the runs after a pause, and that must count with them."""
    await system.prepare(workload.at_once)
    brief = replace(workload, tokens=min(workload.tokens, _WARM_UP_TOKENS))
    await drive(system, brief, min(workload.at_once, _WARM_UP_CALLERS), _WARM_UP_SECONDS)
    if finish:
        await finish()
    gc.collect()
    gc.freeze()
    before, start = await meter.settled_cpu_seconds(system.servers), time.perf_counter()
    latencies = await drive(system, workload, workload.at_once, workload.seconds * scale)
    seconds = time.perf_counter() - start
    if finish:
        await finish()
    unit, count = ("run", 1) if workload.tokens else ("step", workload.steps)
    return {
        "runs": len(latencies),
        "runs_a_second": len(latencies) / seconds,
        "p50_ms": percentile(latencies, 0.5),
        "p99_ms": percentile(latencies, 0.99),
        f"cpu_ms_a_{unit}": await cpu_ms_since(before, system, len(latencies) * count),
        "memory_mb": meter.memory_mb(system.servers),
    }


async def cpu_ms_since(before, system, count):
    """For each of `count` things, by process."""
    after = await meter.settled_cpu_seconds(system.servers)
    return {name: 1000 * (after[name] - before[name]) / count for name in after}


async def drive(system, workload, callers, seconds=math.inf, runs=None):
    """Each run's time in ms, from callers that go on for `seconds`, or until they have shared out `runs`."""
    latencies, end = [], time.perf_counter() + seconds
    tickets = itertools.count() if runs is None else iter(range(runs))

    async def call(caller):
        for _ in tickets:
            session = str(uuid.uuid4())
            if workload.tokens:
                latencies.append(await _timed_answer(system, workload, session, caller))
            else:
                latencies.append(await timed_run(system, workload.agent, session, workload.steps + 1, caller))
            if time.perf_counter() > end:
                break

    await asyncio.gather(*map(call, range(callers)))
    return latencies


def asking(text):
    return {"messages": [{"role": "user", "content": text}]}


async def timed_run(system, agent, session, expected_messages, caller=0):
    start = time.perf_counter()
    messages = await system.run(agent, session, asking(noise(200)), caller)
    if len(messages) != expected_messages:
        raise RuntimeError(f"a run of {agent} left {len(messages)} messages, not {expected_messages}")
    return 1000 * (time.perf_counter() - start)


async def _timed_answer(system, workload, session, caller):
    start, question = time.perf_counter(), f"{workload.tokens} {noise(200)}"
    if workload.watched:
        text = "".join([piece async for piece in system.watch(workload.agent, session, asking(question), caller)])
    else:
        last = (await system.run(workload.agent, session, asking(question), caller))[-1]
        text = last["content"] if isinstance(last, dict) else last.content
    if text != "".join(provider.answer_to(question)):
        raise RuntimeError(f"a caller of {workload.agent} did not get the provider's answer, but {text!r}")
    return 1000 * (time.perf_counter() - start)


async def each_workload(system, names, scale):
    return {name: await measure(system, WORKLOADS[name], scale) for name in names}


async def long_session(system, turns, agent="long"):
    await system.prepare(1)
    await timed_run(system, agent, str(uuid.uuid4()), 2)
    await meter.settled_cpu_seconds(system.servers)
    session, before = str(uuid.uuid4()), await system.stored_bytes()
    latencies = [await timed_run(system, agent, session, 2 * turn) for turn in range(1, turns + 1)]
    await meter.settled_cpu_seconds(system.servers)
    return {
        "first_turns_ms": median(latencies[:10]),
        "last_turns_ms": median(latencies[-10:]),
        "stored_mb": (await system.stored_bytes() - before) / 1e6,
    }
