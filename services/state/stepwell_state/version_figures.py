"""Counts and measures the runs of each version of an agent, from the index."""

import time
from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Select, case, func, select

from stepwell._sql.database import SqlDatabase
from stepwell._wire.ids import check_id
from stepwell.v1 import run_pb2
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.cluster_pb2 import MeasureVersionsRequest, MeasureVersionsResponse
from stepwell_state.keyset import microseconds_in
from stepwell_state.tables import RUNS

_DEFAULT_SECONDS = 86_400
_UNFINISHED = (run_pb2.RUN_STATE_QUEUED, run_pb2.RUN_STATE_RUNNING, run_pb2.RUN_STATE_PAUSED)
_ENDED = (run_pb2.RUN_STATE_SUCCEEDED, run_pb2.RUN_STATE_FAILED)


async def measure_versions(
    sql: SqlDatabase, served: Iterable[pb.AgentVersion], request: MeasureVersionsRequest
) -> MeasureVersionsResponse:
    agent = check_id("the agent", request.filter.agent)
    if (since_us := microseconds_in(request.filter, "since_time")) is None:
        since_us = int(1e6 * (time.time() - _DEFAULT_SECONDS))
    # A deleted parent or child keeps a row with no tenant.
    where = [RUNS.c.version.is_not(None), RUNS.c.tenant == request.tenant if request.tenant else RUNS.c.tenant != ""]
    found = {(one.agent, one.version): one for one in served if agent in ("", one.agent)}

    def version_of(row: Any) -> pb.AgentVersion:
        gone = pb.AgentVersion(agent=row.agent, version=row.version, state=pb.VERSION_STATE_GONE)
        return found.setdefault((row.agent, row.version), gone)

    for row in await sql.fetch(_unfinished(*where)):
        if agent in ("", row.agent):
            version_of(row).unfinished_runs += row.runs
    where += [RUNS.c.agent == agent] if agent else []
    cut_us = await _cut_period(sql, where, since_us, request.filter.max_runs)
    for row in await sql.fetch(_ended(*where, RUNS.c.created_us >= (cut_us or since_us))):
        version = version_of(row)
        version.succeeded_runs, version.failed_runs = row.succeeded, row.runs - row.succeeded
        version.failure_rate, version.mean_usd = version.failed_runs / row.runs, row.usd
        if row.succeeded:
            version.median_latency.FromMicroseconds(row.median_us)
            version.p95_latency.FromMicroseconds(row.p95_us)
    return MeasureVersionsResponse(versions=sorted(found.values(), key=lambda one: one.agent), since_us=cut_us)


async def _cut_period(sql: SqlDatabase, where: list[ColumnElement[bool]], since_us: int, max_runs: int) -> int:
    """Return the later start that leaves a period with `max_runs` of each end at most, or 0 if it has no more."""
    if max_runs <= 0:
        return 0
    newest = select(RUNS.c.created_us).where(*where, RUNS.c.created_us >= since_us).order_by(RUNS.c.created_us.desc())
    beyond = (newest.where(RUNS.c.state == state).offset(max_runs).limit(1).scalar_subquery() for state in _ENDED)
    return max((created_us + 1 for created_us in (await sql.fetch(select(*beyond)))[0] if created_us), default=0)


def _unfinished(*where: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    """If the agent led the grouping, or were a condition, SQLite would walk its index through every ended run."""
    names = RUNS.c["state", "agent", "version"]
    return select(*names, func.count().label("runs")).where(*where, RUNS.c.state.in_(_UNFINISHED)).group_by(*names)


def _ended(*where: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    """SQLite has no function for a percentile, so each run is ranked among its like. The newest version comes first."""
    rank = func.cume_dist().over(partition_by=list(RUNS.c["agent", "version", "state"]), order_by=RUNS.c.running_us)
    runs = (
        select(*RUNS.c["agent", "version", "state", "created_us", "usd", "running_us"], rank.label("rank"))
        .where(*where, RUNS.c.state.in_(_ENDED))
        .subquery()
        .c
    )
    has_succeeded = runs.state == run_pb2.RUN_STATE_SUCCEEDED

    def percentile(share: float) -> ColumnElement[int]:
        return func.min(case((has_succeeded & (runs.rank >= share), runs.running_us)))

    return (
        select(
            runs.agent,
            runs.version,
            func.count().label("runs"),
            func.count().filter(has_succeeded).label("succeeded"),
            func.avg(runs.usd).label("usd"),
            percentile(0.5).label("median_us"),
            percentile(0.95).label("p95_us"),
        )
        .group_by(runs.agent, runs.version)
        .order_by(func.max(runs.created_us).desc())
    )
