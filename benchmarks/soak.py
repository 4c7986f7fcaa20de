"""A steady load below the peak: does anything fail, or grow?"""

import asyncio
import sys
import time
import uuid
from collections import Counter, defaultdict

from benchmarks import meter, workloads
from benchmarks.figures import growth, percentile, slope

# All that is in memory reaches its bound in the first third, so that growth after that is a leak.
KEEPING = {"retention__hot": "5s", "scheduler__cache_size": "16MB"}
DELETING = {**KEEPING, "retention__idle": "30s", "retention__events": "30s", "traces__content_retention": "30s"}
_GUARDED = workloads.WORKLOADS["guarded-64"]
_SHARE_OF_PEAK = 0.7
_READINGS = 30
_MOST_IN_FLIGHT = 2000


async def measure(system, seconds):
    """The sample, and each process's memory in MB at even intervals."""
    peak = (await workloads.measure(system, _GUARDED, scale=2))["runs_a_second"]
    await system.wait_until_archived()
    keys_before, disk_before = (await system.key_bytes()).total(), await system.disk_bytes()
    latencies, errors, memory, in_flight = [], Counter(), defaultdict(list), set()

    async def run():
        try:
            latencies.append(await workloads.timed_run(system, _GUARDED.agent, str(uuid.uuid4()), _GUARDED.steps + 1))
        except Exception as error:
            errors[repr(error)] += 1

    async def read_memory():
        async for _ in _ticks(_READINGS, seconds):
            sizes = meter.memory_mb(system.servers) | {"redis data": await system.redis_bytes() / 1e6}
            for name in sizes.keys() - {"client"}:
                memory[name].append(sizes[name])

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(read_memory())
        # By the clock, so that a system that falls behind is not given less.
        async for _ in _ticks(round(_SHARE_OF_PEAK * peak * seconds), seconds):
            if len(in_flight) >= _MOST_IN_FLIGHT:
                errors[f"not sent, with {_MOST_IN_FLIGHT} runs unfinished"] += 1
                continue
            in_flight.add(task := tasks.create_task(run()))
            task.add_done_callback(in_flight.discard)

    for error, count in errors.most_common(5):
        print(f"{count} times: {error}", file=sys.stderr)
    await system.wait_until_archived()
    # PostgreSQL fills its buffers for as long as the database is smaller than they are.
    bounded = [sizes for name, sizes in memory.items() if name != "postgres"]
    sample = {
        "peak_runs_a_second": peak,
        "runs": len(latencies),
        "p50_ms": percentile(latencies, 0.5),
        "p99_ms": percentile(latencies, 0.99),
        "errors": errors.total(),
        "worst_memory_ratio": max(map(growth, bounded)),
        "worst_mb_a_minute": max(map(slope, bounded)) * _READINGS * 60 / seconds,
        "redis_bytes_a_session": ((await system.key_bytes()).total() - keys_before) / len(latencies),
        "disk_kb_a_session": (await system.disk_bytes() - disk_before) / len(latencies) / 1000,
    }
    return sample, dict(sorted(memory.items()))


async def _ticks(count, seconds):
    start = time.perf_counter()
    for tick in range(1, count + 1):
        await asyncio.sleep(start + seconds * tick / count - time.perf_counter())
        yield
