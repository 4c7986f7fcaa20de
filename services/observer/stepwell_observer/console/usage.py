"""What runs have used: a chart by day, and the totals by agent, model, user or tool."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta

from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire.paging import pages
from stepwell.errors import InvalidArgument
from stepwell.v1 import usage_pb2 as pb
from stepwell_observer.console import formatting
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.chart import Chart
from stepwell_observer.console.rendering import render

_PERIODS = ("7", "30", "90")
_KEYS = {"agent": pb.USAGE_KEY_AGENT, "model": pb.USAGE_KEY_MODEL, "user": pb.USAGE_KEY_USER, "tool": pb.USAGE_KEY_TOOL}
_MEASURES: dict[str, Callable[[pb.UsageRow], float]] = {
    "tokens": lambda row: row.total_tokens,
    "cost": lambda row: row.usd,
    "steps": lambda row: row.model_calls + row.tool_calls,
}
_SERIES = 5
_TABLE_ROWS = 50


async def show(request: Request) -> Response:
    period, by = _choice(request, "days", _PERIODS, "30"), _choice(request, "by", _KEYS, "agent")
    measure = _choice(request, "measure", _MEASURES, "tokens")
    today, amount = datetime.now(UTC).date(), _MEASURES[measure]
    days = [today - timedelta(days=ago) for ago in reversed(range(int(period)))]
    api, since = ApiClient(request), days[0].isoformat()
    [total], rows, daily = await asyncio.gather(
        _read(api, since), _read(api, since, _KEYS[by]), _read(api, since, pb.USAGE_KEY_DAY, _KEYS[by])
    )
    rows.sort(key=amount, reverse=True)
    series = {getattr(row, by): index for index, row in enumerate(rows[:_SERIES])}
    columns: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for row in daily:
        columns[row.day][series.get(getattr(row, by), _SERIES)] += amount(row)
    return render(
        request,
        "usage.html",
        options={"measure": _MEASURES, "by": _KEYS, "days": _PERIODS},
        chosen={"measure": measure, "by": by, "days": period},
        total=total,
        rows=rows[:_TABLE_ROWS],
        left_out=len(rows[_TABLE_ROWS:]),
        amount=amount,
        format_amount=formatting.dollars if measure == "cost" else "{:,.0f}".format,
        names=[name or f"no {by}" for name in series] + ["others"] * (len(rows) > _SERIES),
        chart=Chart([(day, columns[day.isoformat()]) for day in days], smallest_step=1e-4 if measure == "cost" else 1),
    )


def _choice(request: Request, name: str, choices: Collection[str], default: str) -> str:
    if (text := request.query_params.get(name) or default) not in choices:
        raise InvalidArgument(f"{name} is {text[:80]!r}; choose from: {', '.join(choices)}")
    return text


async def _read(api: ApiClient, since: str, *by: pb.UsageKey.ValueType) -> list[pb.UsageRow]:
    request = pb.ListUsageRequest(by=by, since=since)
    return [row async for page in pages(api.usage.ListUsage, request) for row in page.rows]


ROUTES = {"GET /usage": show}
