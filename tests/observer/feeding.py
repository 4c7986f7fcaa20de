"""Feed entries made by hand, for the orders of delivery that a real feed gives only after a fault."""

import itertools

from stepwell._archive.keys import SessionName
from stepwell._auth.principal import Principal, Role
from stepwell.v1.feed_pb2 import FeedEntry, TraceBatch, TraceRecord
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Step
from stepwell.v1.usage_pb2 import ListUsageRequest
from stepwell_observer.intake import take_in
from stepwell_observer.traces import RunRecords
from stepwell_observer.usage import UsageServicer

_NUMBERS = itertools.count(1)


def entry(session="s", *names, tenant="default", day=20_000, batch=None, **fields):
    """An entry that comes after all that were made before it. Each of its steps spends one token."""
    figures = {"kind": STEP_KIND_MODEL, "usage": {"total_tokens": 1}, "start_time": {"seconds": day * 86_400}}
    records = [TraceRecord(step=Step(name=name, **figures)) for name in names]
    place = {"cursor": f"7-{next(_NUMBERS)}", "partition": SessionName(tenant, session).partition, "run_id": "run"}
    made = FeedEntry(session={"tenant": tenant, "session_id": session}, **place | fields)
    return made, TraceBatch(records=records, **batch or {})


async def deliver(database, *entries):
    return await database.write(lambda connection: take_in(connection, entries))


async def step_names(database, session="s", run_id="run"):
    records = RunRecords(database, SessionName("default", session), run_id)
    return [record.step.name for record in (await records.read(await records.list_positions())).values()]


async def tokens(database, *keys, tenant="default", **filters):
    request = ListUsageRequest(by=[f"USAGE_KEY_{key.upper()}" for key in keys], **filters)
    page = await UsageServicer(database).ListUsage(request, Principal(tenant, "", Role.ADMIN))
    return [(*(getattr(row, key) for key in keys), row.total_tokens) for row in page.rows]
