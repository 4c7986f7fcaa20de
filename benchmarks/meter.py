"""The CPU and the memory of this process and all below it, by the server that each belongs to."""

import contextlib
from collections import Counter

import psutil


def cpu_seconds(servers):
    """User and system time. An ended process, such as a backend of PostgreSQL, is in its parent's figures."""
    while True:
        family, seconds = _family(servers), Counter()
        with contextlib.suppress(psutil.NoSuchProcess):
            for process, name in family.items():
                seconds[name] += sum(process.cpu_times()[:4])
            # One that ended meanwhile would be counted twice, or not at all.
            if family.keys() == _family(servers).keys():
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
    client = psutil.Process()
    family = dict.fromkeys([client, *client.children(recursive=True)], "client")
    for name, pid in servers.items():
        server = psutil.Process(pid)
        family |= dict.fromkeys([server, *server.children(recursive=True)], name)
    return family
