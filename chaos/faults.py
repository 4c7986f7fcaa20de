"""Which faults happen, and their injection."""

import asyncio
import contextlib
import itertools
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass

from chaos import database, redis_group
from chaos.cluster import Cluster
from chaos.history import History
from chaos.plans import version_variables
from chaos.stores import MOVERS
from chaos.traffic import Traffic

LEASE_SECONDS = 2.0
_AT_ONCE = 3
# The longest outlasts the services' timeout for a query.
_OUTAGE_SECONDS = (0.2, 2, 4, 10)
# A client gives up after 60 s.
_LONGEST_OUTAGE_SECONDS = 40
_LONGEST_RESPITE_SECONDS = 10
_MOVE_SECONDS = 0.02
DEPLOY, FAILOVER = "deploy", "failover"
ROUND = 20
"""Each round of this many faults has a deploy and a failover among its first six."""
_RARE = {2: (DEPLOY, "schedulers"), 5: (FAILOVER, redis_group.NAME)}


@dataclass(frozen=True)
class Fault:
    action: str
    """A deploy, or a method of `Process`, of `RedisGroup`, of `DatabaseServer` or of `Link`."""
    target: str
    seconds: float
    after_runs: int
    """How many runs end between the fault before and this one, so that it strikes a deployment that is at work."""


def draw_faults(seed: int, count: int, processes: list[str], links: list[str]) -> list[Fault]:
    """Schedulers, other processes, links and SQL take turns. Each kind of fault comes up before any comes twice."""
    chance = random.Random(f"{seed}/faults")
    signals, breaks = ("kill", "freeze", "terminate"), ("cut", "stall", "mute")
    schedulers = [name for name in processes if name.startswith("scheduler")]
    kinds = [
        [(action, schedulers) for action in signals],
        [(action, [name]) for action in signals for name in processes if name not in schedulers and not _is_sql(name)],
        [(action, names) for action in breaks for names in _by_services(links) if not _is_sql(names[0])],
    ]
    if database.NAME in processes:
        to_sql = list(filter(_is_sql, links))
        kinds.append([*((action, [database.NAME]) for action in signals), *((action, to_sql) for action in breaks)])
    decks: list[list[tuple[str, list[str]]]] = [[] for _ in kinds]
    faults, turns = [], itertools.cycle(zip(decks, kinds, strict=True))
    for index in range(count):
        if rare := _RARE.get(index % ROUND):
            faults.append(Fault(*rare, 0, chance.randint(5, 25)))
            continue
        deck, full = next(turns)
        if not deck:
            deck += chance.sample(full, len(full))
        action, targets = deck.pop()
        target = chance.choice(targets)
        # What cuts one scheduler off mostly outlasts a lease. What halts all traffic mostly does not.
        outlasts = chance.random() < (0.7 if target.startswith("scheduler") else 0.2)
        leases = chance.uniform(1.1, 2) if outlasts else chance.uniform(0.05, 0.4)
        after_runs = 0 if index and chance.random() < 0.2 else chance.randint(5, 25)
        seconds = chance.choice(_OUTAGE_SECONDS) if _is_sql(target) else round(leases * LEASE_SECONDS, 2)
        faults.append(Fault(action, target, seconds, after_runs))
    return faults


def _is_sql(target: str) -> bool:
    return target.endswith(database.NAME)


def _by_services(links: list[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in links:
        groups[tuple(end.partition("-")[0] for end in name.split(">"))].append(name)
    return list(groups.values())


class SqlOutages:
    """Keeps the outages of SQL apart, since several with no gap would outlast a client's patience."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._next_start = 0.0

    @contextlib.asynccontextmanager
    async def take_turn(self) -> AsyncIterator[None]:
        """Wait until SQL has been up for as long as it was last down, or for the longest respite."""
        async with self._lock:
            await asyncio.sleep(self._next_start - time.monotonic())
            start = time.monotonic()
            yield
            end = time.monotonic()
            self._next_start = end + min(end - start, _LONGEST_RESPITE_SECONDS)


async def inject(faults: list[Fault], cluster: Cluster, history: History, traffic: Traffic) -> None:
    """Faults overlap, but never on one target. Returns once all is mended."""
    room, busy = asyncio.Semaphore(_AT_ONCE), defaultdict(asyncio.Lock)
    targets = cluster.processes | cluster.databases | cluster.links
    versions, sql_outages = itertools.count(1), SqlOutages()

    async def deploy(fault: Fault) -> None:
        """Replace one scheduler after another, while the other faults go on."""
        async with busy[fault.target]:
            history.add("fault", action=fault.action, target=fault.target, seconds=0)
            number = next(versions)
            for process in cluster.schedulers:
                async with busy[process.name]:
                    await process.replace(version_variables(number))
            history.add("deployed", version=number)
            history.add("mended", target=fault.target)
        room.release()

    async def apply(fault: Fault) -> None:
        async with sql_outages.take_turn() if _is_sql(fault.target) else busy[fault.target]:
            move = await _aim(fault, cluster)
            history.add("fault", action=fault.action, target=fault.target, seconds=fault.seconds)
            async with getattr(targets[fault.target], fault.action)():
                start, pause = time.time(), asyncio.create_task(asyncio.sleep(fault.seconds))
                if await cluster.moves.is_under_way(move):
                    history.add("met", place="moving", action=f"{fault.action} of {fault.target}")
                if _is_sql(fault.target):
                    # The outage waits for the runs, so that a slow machine does not look like a broken promise.
                    await asyncio.wait([pause, group.create_task(traffic.probe())], timeout=_LONGEST_OUTAGE_SECONDS)
                    history.add("outage", target=fault.target, start=start)
                await pause
            history.add("mended", target=fault.target)
        room.release()

    async with asyncio.TaskGroup() as group:
        for fault in faults:
            await traffic.runs_end(fault.after_runs)
            await room.acquire()
            group.create_task(deploy(fault) if fault.action == DEPLOY else apply(fault))


async def _aim(fault: Fault, cluster: Cluster) -> str | None:
    """Hold back a fault that could cut a move short until one has begun, and return the key that lists the move."""
    service = "state" if fault.target == database.NAME else fault.target.removesuffix(f">{database.NAME}")
    if service not in MOVERS:
        return None
    move = await cluster.moves.next_move(service)
    await asyncio.sleep(random.uniform(0, _MOVE_SECONDS))
    return move
