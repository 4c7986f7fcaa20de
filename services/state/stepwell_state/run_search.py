"""Lists and counts a tenant's runs."""

import time
from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, FromClause, func, select

from stepwell._archive.archive import Archive
from stepwell._archive.keys import SessionName
from stepwell._redis.database import escape
from stepwell._wire.ids import PARTITIONS, check_id, partition_of_run
from stepwell._wire.short_ids import parse_short_id
from stepwell.errors import InvalidArgument
from stepwell.v1.run_pb2 import RUN_STATE_QUEUED, RUN_STATE_RUNNING, RUN_STATE_SUCCEEDED, Run
from stepwell.v1.run_state_pb2 import FindRunsRequest, FindRunsResponse, RunRef
from stepwell_state import keyset, records
from stepwell_state.index_rows import run_key, tool_term
from stepwell_state.indexer import Indexer
from stepwell_state.tables import RUN_TOOLS, RUNS


async def find_runs(archive: Archive, indexer: Indexer, request: FindRunsRequest) -> FindRunsResponse:
    tenant, wanted = request.tenant, request.filter
    session = SessionName(tenant, check_id("the session", wanted.session_id))
    # A session's key has its tenant in it. Alone, it leaves the planner no worse index to choose.
    where = [(RUNS.c.session == session.key) & (RUNS.c.tenant != "") if session.id else RUNS.c.tenant == tenant]
    asked = {"user_id": check_id("the user", wanted.user_id), "agent": check_id("the agent", wanted.agent)}
    asked["version"] = check_id("the version", wanted.agent_version)
    where += [
        RUNS.c[name] == value
        for name, value in (asked | {"state": wanted.state, "reason": wanted.reason}).items()
        if value
    ]
    if wanted.short_id:
        where.append(RUNS.c.short_id == parse_short_id(wanted.short_id))
    source: FromClause = RUNS
    order: list[ColumnElement[Any]] = [RUNS.c.created_us, RUNS.c.key]
    if check_id("the tool", wanted.tool):
        # With a second equality, PostgreSQL would expect one match in all, and so join both tables whole and sort.
        same_time = RUN_TOOLS.c.created_us.between(RUNS.c.created_us, RUNS.c.created_us)
        source = RUNS.join(RUN_TOOLS, (RUN_TOOLS.c.run == RUNS.c.key) & same_time)
        if not (session.id or wanted.user_id):
            order = [RUN_TOOLS.c.created_us, RUN_TOOLS.c.run]
        where.append(RUN_TOOLS.c.term == tool_term(tenant, wanted.tool))
    where += keyset.time_bounds(order[0], wanted)
    if wanted.stalled:
        if wanted.state not in (RUN_STATE_QUEUED, RUN_STATE_RUNNING):
            raise InvalidArgument("only a queued or a running run can be stalled; choose one of those states")
        where.append(RUNS.c.stalled_us <= time.time_ns() // 1000)
        order = [RUNS.c.stalled_us, RUNS.c.key]
    query = keyset.page_query(select(RUNS.c.view).select_from(source).where(*where), order, wanted)

    await indexer.catch_up([session.partition] if session.id else range(PARTITIONS))
    if wanted.count:
        return FindRunsResponse(
            count=(await archive.sql.fetch(select(func.count()).select_from(source).where(*where)))[0][0]
        )
    rows, token = keyset.cut_page(await archive.sql.fetch(query), wanted)
    runs = await _refreshed(archive, tenant, [records.to_run(row.view).run for row in rows])
    still = (run for run in runs if wanted.state in (0, run.state) and wanted.reason in (0, run.reason))
    return FindRunsResponse(runs=still, next_page_token=token)


async def find_run_of_segment(archive: Archive, indexer: Indexer, segment: RunRef) -> RunRef:
    """Name the run whose segment has this id, or give the id back if there is none."""
    query = select(RUNS.c.view).where(RUNS.c.key == run_key(segment.tenant, segment.run_id))
    if not (rows := await archive.sql.fetch(query)):
        await indexer.catch_up([partition_of_run(segment.run_id)])
        rows = await archive.sql.fetch(query)
    return RunRef(tenant=segment.tenant, run_id=records.to_run(rows[0].view).run.id) if rows else segment


async def _refreshed(archive: Archive, tenant: str, runs: list[Run]) -> list[Run]:
    """Read the unfinished runs again from Redis, since what a run waits behind changes with no write to it."""
    ids = defaultdict(list)
    for run in runs:
        if run.state < RUN_STATE_SUCCEEDED:
            ids[partition_of_run(run.id)].append(run.id)
    views = await archive.redis.script_across("read_runs", ids, tenant=escape(tenant))
    live = {run.id: run for some in views.values() for run in (records.to_run(view).run for view in some if view)}
    return [live.get(run.id, run) for run in runs]
