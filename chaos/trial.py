"""Traffic and faults together."""

import asyncio
from pathlib import Path

from chaos.cluster import start_cluster
from chaos.faults import LEASE_SECONDS, draw_faults, inject
from chaos.history import History
from chaos.moves import count_moves
from chaos.redis_loss import lose_redis
from chaos.traffic import Traffic

_SETTINGS = {
    "STEPWELL_SCHEDULER__LEASE": f"{LEASE_SECONDS}s",
    "STEPWELL_SCHEDULER__GRACE": f"{2 * LEASE_SECONDS}s",
    "STEPWELL_RETENTION__HOT": "1s",
    # A long trial must still have its first events at the end.
    "STEPWELL_RETENTION__EVENTS": "24h",
}


async def run_trial(
    folder: Path, history: History, *, seed: int, runs: int, faults: int, schedulers: int, users: int, sqlite: bool
) -> None:
    """Traffic goes on until it has made `runs` runs and the last fault is mended. Then Redis is lost."""
    async with start_cluster(folder, history, schedulers, _SETTINGS, sqlite=sqlite) as cluster:
        traffic = Traffic(seed, cluster, history)
        drawn = draw_faults(seed, faults, [*cluster.processes, *cluster.databases], list(cluster.links))
        async with asyncio.TaskGroup() as group:
            counting = group.create_task(
                count_moves({name: one.child for name, one in cluster.processes.items()}, history)
            )
            injecting = group.create_task(inject(drawn, cluster, history, traffic))
            await traffic.run(users, enough=lambda: injecting.done() and traffic.runs >= runs)
            counting.cancel()
        await lose_redis(traffic.conversations, cluster, history, users)
    # Only now, with every process gone, can nothing more be added to the ledger.
    for session in (one.session for one in traffic.conversations):
        for entry in cluster.ledger.read(session):
            history.add("ledger", session=session, turn=int(entry["order"].split("/")[1]), **entry)
