"""What runs have used: a chart by day, and the totals by agent, model, user or tool."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import UTC, date, datetime, timedelta
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire.paging import pages
from stepwell.errors import InvalidArgument
from stepwell.v1 import usage_pb2 as pb
from stepwell_observer.console import formatting
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.chart import Chart
from stepwell_observer.console.rendering import number_in, render
from stepwell_observer.console.visitor import current_visitor

_PERIODS = {"1": "Today", "7": "7 days", "30": "30 days", "90": "90 days"}
_KEYS = {"agent": pb.USAGE_KEY_AGENT, "model": pb.USAGE_KEY_MODEL, "user": pb.USAGE_KEY_USER, "tool": pb.USAGE_KEY_TOOL}
_MEASURES: dict[str, tuple[pb.UsageMeasure.ValueType, Callable[[pb.UsageRow], float]]] = {
    "tokens": (pb.USAGE_MEASURE_TOKENS, lambda row: row.total_tokens),
    "cost": (pb.USAGE_MEASURE_UNSPECIFIED, lambda row: row.usd),
    "steps": (pb.USAGE_MEASURE_STEPS, lambda row: row.model_calls + row.tool_calls),
}
_SERIES = 5
_TABLE_ROWS = 50
_MAX_COLUMNS = 92


async def show(request: Request) -> Response:
    by, measure = _choice(request, "by", _KEYS, "agent"), _choice(request, "measure", _MEASURES, "tokens")
    (first, last), (ranking, amount), api = _period(request), _MEASURES[measure], ApiClient(request)

    async def read(**fields: Any) -> list[pb.UsageRow]:
        wanted = pb.ListUsageRequest(since=first.isoformat(), until=last.isoformat(), **fields)
        return [row async for page in pages(api.usage.ListUsage, wanted) for row in page.rows]

    [total], rows, daily = await asyncio.gather(
        read(), read(by=[_KEYS[by]], top=_TABLE_ROWS + 1, measure=ranking), read(by=[pb.USAGE_KEY_DAY])
    )
    series = {getattr(row, by): index for index, row in enumerate(rows[:_SERIES])}
    chart, width = None, math.ceil(((last - first).days + 1) / _MAX_COLUMNS)
    if first < last:
        # There can be any number of users, so only the charted ones are read.
        filters = [{"user_id": name} for name in series] if by == "user" else [{}]
        parts = await asyncio.gather(*(read(by=[pb.USAGE_KEY_DAY, _KEYS[by]], **one) for one in filters))
        columns: list[dict[int, float]] = [defaultdict(float) for _ in range((last - first).days // width + 1)]

        def column_of(row: pb.UsageRow) -> dict[int, float]:
            return columns[(date.fromisoformat(row.day) - first).days // width]

        for row in (row for part in parts for row in part if getattr(row, by) in series):
            column_of(row)[series[getattr(row, by)]] += amount(row)
            column_of(row)[_SERIES] -= amount(row)
        for row in daily:
            column_of(row)[_SERIES] += amount(row)
        for column in columns:
            column[_SERIES] = max(column[_SERIES], 0) if rows[_SERIES:] else 0
        dated = [(first + timedelta(days=index * width), column) for index, column in enumerate(columns)]
        chart = Chart(dated, smallest_step=1e-4 if measure == "cost" else 1)
    return render(
        request,
        "usage.html",
        options={"measure": _MEASURES, "by": _KEYS if "read_traces" in current_visitor().grants else ("agent", "user")},
        chosen={"measure": measure, "by": by},
        periods=_PERIODS,
        period=str((last - first).days + 1) if last == _today() else "",
        first=first,
        last=last,
        total=total,
        rows=rows[:_TABLE_ROWS],
        has_more=len(rows) > _TABLE_ROWS,
        amount=amount,
        format_amount=formatting.dollars if measure == "cost" else "{:,.0f}".format,
        names=[name or f"no {by}" for name in series] + ["others"] * (len(rows) > _SERIES),
        chart=chart,
        column_days=width,
    )


def _today() -> date:
    return datetime.now(UTC).date()


def _period(request: Request) -> tuple[date, date]:
    """Return the first and the last day. Without `since`, the period is the `days` that end with `until`, or today."""
    last, days = _day(request, "until") or _today(), number_in(request, "days", 30)
    if not (first := _day(request, "since")):
        if not 0 < days <= last.toordinal():
            raise InvalidArgument(f"days is {days}; write how many days to count, such as 1 for today")
        first = last - timedelta(days=days - 1)
    # The two fields are as easily filled the other way round.
    return min(first, last), max(first, last)


def _day(request: Request, name: str) -> date | None:
    text = request.query_params.get(name, "").strip()
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InvalidArgument(f"{name} is {text[:80]!r}; write a day as 2030-01-31") from None


def _choice(request: Request, name: str, choices: Collection[str], default: str) -> str:
    if (text := request.query_params.get(name) or default) not in choices:
        raise InvalidArgument(f"{name} is {text[:80]!r}; choose from: {', '.join(choices)}")
    return text


ROUTES = {"GET /usage": show}
