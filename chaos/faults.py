"""Which faults happen, and their injection."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from chaos.cluster import Cluster
from chaos.history import History

LEASE_SECONDS = 2.0
_AT_ONCE = 3


@dataclass(frozen=True)
class Fault:
    action: str
    """A method of `Process` or of `Link`."""
    target: str
    seconds: float
    after_runs: int
    """How many runs end between the fault before and this one, so that it strikes a deployment that is at work."""


def draw_faults(seed: int, count: int, processes: list[str], links: list[str]) -> list[Fault]:
    """Faults of schedulers, of other processes and of links take turns. Each kind comes up before any comes twice."""
    chance = random.Random(f"{seed}/faults")
    signals = ("kill", "freeze", "terminate")
    schedulers = [name for name in processes if name.startswith("scheduler")]
    kinds = [
        [(action, schedulers) for action in signals],
        [(action, [name]) for action in signals for name in processes if name not in schedulers],
        [(action, names) for action in ("cut", "stall", "mute") for names in _by_services(links)],
    ]
    decks: list[list[tuple[str, list[str]]]] = [[] for _ in kinds]
    faults = []
    for index in range(count):
        deck, full = decks[index % len(kinds)], kinds[index % len(kinds)]
        if not deck:
            deck += chance.sample(full, len(full))
        action, targets = deck.pop()
        target = chance.choice(targets)
        # What cuts one scheduler off mostly outlasts a lease. What halts all traffic mostly does not.
        outlasts = chance.random() < (0.7 if target.startswith("scheduler") else 0.2)
        leases = chance.uniform(1.1, 2) if outlasts else chance.uniform(0.05, 0.4)
        after_runs = 0 if index and chance.random() < 0.2 else chance.randint(5, 25)
        faults.append(Fault(action, target, round(leases * LEASE_SECONDS, 2), after_runs))
    return faults


def _by_services(links: list[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in links:
        groups[tuple(end.partition("-")[0] for end in name.split(">"))].append(name)
    return list(groups.values())


async def inject(
    faults: list[Fault], cluster: Cluster, history: History, runs_end: Callable[[int], Awaitable[None]]
) -> None:
    """Faults overlap, but never on one target. Returns once all is mended."""
    room, busy = asyncio.Semaphore(_AT_ONCE), defaultdict(asyncio.Lock)
    targets = cluster.processes | cluster.links

    async def apply(fault: Fault) -> None:
        async with busy[fault.target]:
            history.add("fault", action=fault.action, target=fault.target, seconds=fault.seconds)
            await getattr(targets[fault.target], fault.action)(fault.seconds)
            history.add("mended", target=fault.target)
        room.release()

    async with asyncio.TaskGroup() as group:
        for fault in faults:
            await runs_end(fault.after_runs)
            await room.acquire()
            group.create_task(apply(fault))
