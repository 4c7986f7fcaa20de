"""The console's pages, on two deployments of which one has a hundred times the sessions, runs and users.

One real session and its run are copied into the index and the ledger, as in `search.py`. The runs cover 30 days, and
some have failed or are paused. The copies are in SQL alone, so Redis is no larger.
"""

import asyncio
import time
import uuid
from pathlib import Path
from statistics import median

import httpx

from benchmarks import search
from benchmarks.systems import stepwell
from stepwell._archive.copies import pack
from stepwell._archive.keys import SessionName
from stepwell._sql.columns import batches
from stepwell._sql.engines import begin_writing, make_engine
from stepwell._wire.ids import DEFAULT_TENANT, derive_run_id
from stepwell.v1 import run_pb2
from stepwell_observer.ledger import Rollup, UsageKeys, add_to_summaries
from stepwell_observer.tables import DAY_USAGE
from stepwell_state import records
from stepwell_state.index_rows import Change, _write_runs
from stepwell_state.tables import RUNS

_FACTOR = 100
_DAYS = 30
_SESSIONS_OF_A_USER = 10
_AGENTS = ("long", "lean", "slow")
_ENDS = {
    **dict.fromkeys(range(3), (run_pb2.RUN_STATE_FAILED, run_pb2.RUN_REASON_ERROR)),
    3: (run_pb2.RUN_STATE_PAUSED, run_pb2.RUN_REASON_INTERRUPT),
    4: (run_pb2.RUN_STATE_PAUSED, run_pb2.RUN_REASON_BUDGET),
}
"""Of each hundred runs, those that have not succeeded."""
_FEWEST_TRIALS, _SECONDS_EACH = 12, 2
_PAGES = {
    "overview": "/",
    "runs": "/runs",
    "runs of a user": "/runs?user=user-7",
    "failed runs of an agent": "/runs?state=failed&agent=lean",
    "runs of a tool": "/runs?tool=fetch",
    "a run": "/runs/{run}",
    "a run by its short id": "/find?id={run:.8}",
    "sessions": "/sessions",
    "a session": "/session?id=original",
    "usage": "/usage",
    "usage today, by user": "/usage?days=1&by=user&measure=cost",
    "usage in 30 days, by user": "/usage?by=user",
    **{name: f"/{name}" for name in ("inbox", "playground", "versions", "budgets", "tools", "assistants", "crons")},
    **{name: f"/{name}" for name in ("store", "ring")},
}


async def measure(system, size):
    """The two deployments take turns at each page, so that a slow period falls on both."""
    async with (
        stepwell.start(sqlite=not system.database) as larger,
        httpx.AsyncClient(trust_env=False, timeout=60, follow_redirects=True) as web,
    ):
        runs = {system: await fill(system, size), larger: await fill(larger, _FACTOR * size)}
        samples = {}
        for name, path in _PAGES.items():
            urls = [one._deployment.console + path.format(run=run) for one, run in runs.items()]
            pairs, end = [], time.perf_counter() + _SECONDS_EACH
            while len(pairs) < _FEWEST_TRIALS or time.perf_counter() < end:
                pairs.append([await _time(web, url) for url in urls])
            few, many = map(median, zip(*pairs[len(pairs) // 4 :], strict=True))
            samples[name] = {"size": size, "ms": few, "ms_at_a_hundred_times": many, "ratio": many / few}
        return samples


async def fill(system, size):
    """Return the id of the one real run."""
    await search.fill(system, size)
    await system.wait_for_observer()
    [run] = [run async for run in system.client.runs()]
    await asyncio.to_thread(_copy_the_run, system.database_url, size - 1)
    if system.database:
        await system.database.execute("VACUUM ANALYZE")
    if (count := await system.client.count_runs()) != size:
        raise RuntimeError(f"the index has {count} runs, not {size}")
    return run.id


def _copy_the_run(database_url, count):
    engine = make_engine(database_url, Path()).engine
    with engine.connect() as connection:
        original = connection.execute(RUNS.select()).one()
    for numbers in batches(range(count), 5000):
        changes, usage = [], Rollup(DAY_USAGE)
        for number in numbers:
            view = _copy(original, number, count)
            record, name = view[b"record"], SessionName(DEFAULT_TENANT, view[b"id"])
            changes.append(Change(0, b"run", name.in_redis.encode(), pack(view)))
            keys = DEFAULT_TENANT, record[b"created"] // (86_400 * 10**6), record[b"user"], record[b"agent"]
            tokens = 500 + number % 997
            usage.add(UsageKeys(*keys, "scripted", ""), (2, 0, tokens, 0, 100, tokens + 100, 0, 0, 3000 * tokens))
            usage.add(UsageKeys(*keys, "", "fetch"), (0, 1, 0, 0, 0, 0, 0, 0, 0))
        with engine.begin() as connection:
            begin_writing(connection)
            _write_runs(connection, changes)
            usage.write(connection)
            add_to_summaries(connection, usage.sums.items())
    engine.dispose()


def _copy(original, number, count):
    view, session = records.unpack(original.view), str(uuid.uuid4())
    created = original.created_us - (count - number) * _DAYS * 86_400 * 10**6 // count
    view[b"id"] = derive_run_id(DEFAULT_TENANT, session, "")
    view[b"record"] |= {
        b"session": session,
        b"user": f"user-{number % (count // _SESSIONS_OF_A_USER)}",
        b"agent": _AGENTS[number % len(_AGENTS)],
        b"created": created,
        b"updated": created + 10**6,
        b"tools": {b"fetch": True},
    }
    if end := _ENDS.get(number % 100):
        view[b"record"][b"state"], view[b"record"][b"reason"] = end
    return view


async def _time(web, url):
    start = time.perf_counter()
    (await web.get(url)).raise_for_status()
    return 1000 * (time.perf_counter() - start)
