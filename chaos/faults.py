"""Which faults happen, and their injection."""

import asyncio
import random
from collections import defaultdict
from dataclasses import dataclass

from chaos.cluster import Cluster
from chaos.history import History

LEASE_SECONDS = 2.0
_AT_ONCE = 2


@dataclass(frozen=True)
class Fault:
    action: str
    """A method of `Process` or of `Link`."""
    target: str
    seconds: float
    gap: float
    """Seconds of quiet before it."""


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
        # Some are over before a lease lapses, and some well after.
        seconds = round(chance.uniform(0.1, 2) * LEASE_SECONDS, 2)
        faults.append(Fault(action, chance.choice(targets), seconds, round(chance.uniform(0.3, 1.7), 2)))
    return faults


def _by_services(links: list[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in links:
        groups[tuple(end.partition("-")[0] for end in name.split(">"))].append(name)
    return list(groups.values())


async def inject(faults: list[Fault], cluster: Cluster, history: History) -> None:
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
            await room.acquire()
            await asyncio.sleep(fault.gap)
            group.create_task(apply(fault))
