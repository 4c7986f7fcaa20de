"""The CPU and the memory of this process and all below it, by the server that each belongs to."""

import asyncio
import contextlib
import time
from collections import Counter

import psutil

_GLANCE_SECONDS = 0.25
_MOST_GLANCES = 40
_BUSY_CORES = 0.15
_OWN_SECONDS = Counter()
"""What the readings have cost the client, which grows with the number of processes that a system has."""


def cpu_seconds(servers):
    """User and system time. An ended process, such as a backend of PostgreSQL, is in its parent's figures."""
    start = time.thread_time()
    while True:
        family, seconds = _family(servers), Counter()
        with contextlib.suppress(psutil.NoSuchProcess):
            for process, name in family.items():
                seconds[name] += sum(process.cpu_times()[:4])
            # One that ended meanwhile would be counted twice, or not at all.
            if family.keys() == _family(servers).keys():
                _OWN_SECONDS["client"] += time.thread_time() - start
                seconds.subtract(_OWN_SECONDS)
                return seconds


async def settled_cpu_seconds(servers):
    """Once the servers are quiet, so that work which follows a run, such as storing its trace, counts with it."""
    seconds = cpu_seconds(servers)
    for _ in range(_MOST_GLANCES):
        await asyncio.sleep(_GLANCE_SECONDS)
        before, seconds = seconds, cpu_seconds(servers)
        if sum(seconds[name] - before[name] for name in servers) < _BUSY_CORES * _GLANCE_SECONDS:
            break
    return seconds


def memory_mb(servers):
    """Pages that processes share, such as PostgreSQL's buffers, are divided among them where the system can tell."""
    sizes = Counter()
    for process, name in _family(servers).items():
        with contextlib.suppress(psutil.NoSuchProcess):
            memory = process.memory_full_info()
            sizes[name] += getattr(memory, "pss", memory.uss) / 1e6
    return dict(sizes)


def _family(servers):
    client, names = psutil.Process(), {pid: name for name, pid in servers.items()}
    family = {client: "client"}
    # Parents are listed before their children.
    for process in client.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            family[process] = names.setdefault(process.pid, names.get(process.ppid(), "client"))
    if missing := servers.keys() - family.values():
        raise RuntimeError(f"{', '.join(sorted(missing))} ended during the measurement")
    return family
