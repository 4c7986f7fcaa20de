"""First pages of lists and searches, on two deployments of which one has ten times the sessions.

Running that many graphs would take an hour. So one real session is copied, with other ids, times and attributes, into
the index. State's own code makes the rows, and a list reads nothing else.
"""

import asyncio
import json
import random
import time
import uuid
from pathlib import Path
from statistics import median

from benchmarks.systems import stepwell
from benchmarks.workloads import timed_run
from stepwell._archive.copies import pack
from stepwell._archive.keys import SessionName
from stepwell._sql.columns import batches
from stepwell._sql.engines import begin_writing, make_engine
from stepwell._wire.ids import DEFAULT_TENANT
from stepwell.v1 import session_pb2 as pb
from stepwell_state import records
from stepwell_state.index_rows import Change, _session_row, _term_rows
from stepwell_state.tables import SESSIONS, TERMS

_PAGE = 20
_PLANS = ("free", "team", "gold")
_SESSIONS_OF_A_CUSTOMER = 10
_FEWEST_TRIALS, _SECONDS_EACH = 4, 2
_FILTERS = {
    "all": ({}, _PAGE),
    "a common value": ({"plan": "gold"}, _PAGE),
    "a rare value": ({"customer": 7}, _SESSIONS_OF_A_CUSTOMER),
    "two common values that never meet": ({"plan": "gold", "trial": True}, 0),
}
_ORDERS = {
    "creation": pb.SESSION_ORDER_UNSPECIFIED,
    "update": pb.SESSION_ORDER_UPDATE_TIME,
    "id": pb.SESSION_ORDER_ID,
    "status": pb.SESSION_ORDER_STATUS,
}


async def measure(system, size):
    """The two deployments take turns at each request, so that a slow period falls on both."""
    async with stepwell.start(sqlite=not system.database) as larger:
        await fill(system, size)
        await fill(larger, 10 * size)
        samples = {}
        for name, request, expected in requests():
            pairs, end = [], time.perf_counter() + _SECONDS_EACH
            while len(pairs) < _FEWEST_TRIALS or time.perf_counter() < end:
                pairs.append([await _time(one, request, expected) for one in (system, larger)])
            # The first quarter fills caches, and has the statement prepared.
            few, many = map(median, zip(*pairs[len(pairs) // 4 :], strict=True))
            samples[name] = {"size": size, "ms": few, "ms_at_ten_times": many, "ratio": many / few}
        return samples


def requests():
    """Yield each one's name, itself, and how many sessions it must find."""
    for name, (attributes, expected) in _FILTERS.items():
        for by, order in _ORDERS.items():
            request = pb.ListSessionsRequest(page_size=_PAGE, attributes_json=json.dumps(attributes), order=order)
            yield f"{name}, by {by}", request, expected


async def fill(system, size):
    await timed_run(system, "long", "original", 2)
    await _list(system, pb.ListSessionsRequest())
    await asyncio.to_thread(_copy_the_session, system.database_url, size - 1)
    if system.database:
        # As autovacuum would have, had the sessions come at their own pace.
        await system.database.execute("VACUUM ANALYZE")
    if (count := (await _list(system, pb.ListSessionsRequest(count=True))).count) != size:
        raise RuntimeError(f"the index has {count} sessions, not {size}")


def _copy_the_session(database_url, count):
    engine = make_engine(database_url, Path()).engine
    with engine.connect() as connection:
        original = connection.execute(SESSIONS.select()).one()
    for numbers in batches(range(count), 5000):
        with engine.begin() as connection:
            begin_writing(connection)
            rows = [_copy(original, number, count - number) for number in numbers]
            _load(connection, SESSIONS, rows)
            _load(
                connection,
                TERMS,
                [dict(zip(TERMS.c.keys(), term, strict=True)) for row in rows for term in _term_rows(row)],
            )
    engine.dispose()


def _load(connection, table, rows):
    if connection.dialect.name == "sqlite":
        connection.execute(table.insert(), rows)
        return
    # An INSERT for each row would take several times as long.
    with connection.connection.cursor().copy(f"COPY {table.name} ({', '.join(rows[0])}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row([cell.encode() if isinstance(cell, str) else cell for cell in row.values()])


def _copy(original, number, age_seconds):
    name, view = SessionName(DEFAULT_TENANT, str(uuid.uuid4())), records.unpack(original.view)
    plan = _PLANS[number % len(_PLANS)]
    attributes = {"plan": plan, "trial": plan == "free", "customer": number // _SESSIONS_OF_A_CUSTOMER}
    view[b"id"] = name.id
    view[b"attributes"] = [part for key, value in attributes.items() for part in (key, f"0{json.dumps(value)}")]
    created = original.created_us - age_seconds * 10**6
    view[b"record"][b"created"] = created
    view[b"front"][b"updated"] = random.randint(created, original.created_us)
    return _session_row(name, Change(original.generation, b"session", name.in_redis.encode(), pack(view)), None)


async def _time(system, request, expected):
    start = time.perf_counter()
    if (found := len((await _list(system, request)).sessions)) != expected:
        raise RuntimeError(f"a search for {request.attributes_json} found {found} sessions, not {expected}")
    return 1000 * (time.perf_counter() - start)


async def _list(system, request):
    return await system.client._connection.call(request, pb.ListSessionsResponse)
