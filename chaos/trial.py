"""Traffic and faults together."""

import asyncio
from pathlib import Path

from chaos.cluster import start_cluster
from chaos.faults import LEASE_SECONDS, draw_faults, inject
from chaos.history import History
from chaos.traffic import Traffic

_SETTINGS = {"STEPWELL_SCHEDULER__LEASE": f"{LEASE_SECONDS}s", "STEPWELL_SCHEDULER__GRACE": f"{2 * LEASE_SECONDS}s"}


async def run_trial(
    folder: Path, history: History, *, seed: int, runs: int, faults: int, schedulers: int, users: int
) -> None:
    """Traffic goes on until it has made `runs` runs and the last fault is mended."""
    async with start_cluster(folder, history, schedulers, _SETTINGS) as cluster:
        traffic = Traffic(seed, cluster, history)
        drawn = draw_faults(seed, faults, list(cluster.processes), list(cluster.links))
        async with asyncio.TaskGroup() as group:
            injecting = group.create_task(inject(drawn, cluster, history, traffic.runs_end))
            await traffic.run(users, enough=lambda: injecting.done() and traffic.runs >= runs)
    # Only now, with every process gone, can nothing more be added to the ledger.
    for session in traffic.sessions:
        for entry in cluster.ledger.read(session):
            history.add("ledger", session=session, turn=int(entry["order"].split("/")[1]), **entry)
