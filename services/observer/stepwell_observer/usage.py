"""UsageService."""

import base64
from datetime import date, timedelta
from typing import Any

import orjson
from sqlalchemy import Select, Table, func, literal, select, tuple_

from stepwell._auth.principal import Principal
from stepwell._sql.database import SqlDatabase
from stepwell._wire.budgets import NANOS
from stepwell._wire.ids import check_id
from stepwell._wire.names import names_of
from stepwell._wire.paging import bad_page_token
from stepwell.errors import InvalidArgument
from stepwell.v1 import usage_pb2 as pb
from stepwell_observer.ledger import user_key
from stepwell_observer.tables import AGENT_USAGE, COUNTERS, DAY_USAGE, SESSION_USAGE, USER_USAGE

_EPOCH = date(1970, 1, 1)
_PAGE_ROWS = 10_000
_MAX_TOP = 1000
_KEYS = {number: name.lower() for number, name in names_of(pb.UsageKey.DESCRIPTOR).items()}


class UsageServicer:
    """Serves UsageService, by adding up the ledger's entries under the keys that a request names."""

    def __init__(self, database: SqlDatabase) -> None:
        self._database = database

    async def ListUsage(self, request: pb.ListUsageRequest, caller: Principal) -> pb.ListUsageResponse:
        if not _KEYS.keys() >= set(request.by):
            raise InvalidArgument(f"usage can be grouped by: {', '.join(_KEYS.values())}")
        by = [_KEYS[number] for number in dict.fromkeys(request.by)]
        rows = await self._database.fetch(_page_query(request, caller.tenant, by))
        response = pb.ListUsageResponse()
        for row in rows[:_PAGE_ROWS]:
            keys = {name: _format_day(key) if name == "day" else key for name, key in zip(by, row, strict=False)}
            counters = {name: int(total or 0) for name, total in zip(COUNTERS, row[len(by) :], strict=True)}
            usd = counters.pop("nanos") / NANOS
            response.rows.add(usd=usd, **keys, **counters)
        if len(rows) > _PAGE_ROWS:
            # The token is the last row's key, so rows that appear between two pages shift nothing.
            last = [getattr(response.rows[-1], name) for name in by]
            response.next_page_token = base64.urlsafe_b64encode(orjson.dumps(last)).decode()
        return response


def _page_query(request: pb.ListUsageRequest, tenant: str, by: list[str]) -> "Select[*tuple[Any, ...]]":
    """Select the keys and the sums of a page's rows, and of one more if there is another page."""
    first, last = _parse_day("since", request.since, _EPOCH), _parse_day("until", request.until, date.max)
    if first > last:
        raise InvalidArgument(f"since is {_format_day(first)}, which is after until; swap them")
    session = check_id("the session", request.session_id, required=True) if request.HasField("session_id") else None
    columns = (table := _coarsest_table(request, by)).c
    keys = [columns[name] for name in by]
    # Given one day and one user, SQLite would read whichever of their indexes was made last.
    is_one_day = first == last and not request.HasField("user_id")
    conditions = [columns.day == first if is_one_day else columns.day.between(first, last)]
    # A user's key covers the tenant. Given the tenant too, SQLite would read every user's rows of those days.
    if session or not request.HasField("user_id"):
        conditions.append(columns.tenant == tenant)
    if session:
        conditions.append(columns.session == session)
    if request.HasField("user_id"):
        conditions.append(columns.user_key == user_key(tenant, request.user_id))
    if request.HasField("agent"):
        conditions.append(columns.agent == request.agent)
    if request.top:
        is_summed = table is USER_USAGE and by == ["user"] and first == last
        return _top_query(request, table, by, is_summed).where(*conditions)
    if request.page_token:
        values = _parse_page_token(request.page_token, by)
        after = [literal(value, key.type) for value, key in zip(values, keys, strict=True)]
        # The first condition follows from the second, but an index can serve it.
        conditions += [keys[0] >= after[0], tuple_(*keys) > tuple_(*after)]
    sums = (func.sum(columns[name]) for name in COUNTERS)
    return select(*keys, *sums).where(*conditions).group_by(*keys).order_by(*keys).limit(_PAGE_ROWS + 1)


def _coarsest_table(request: pb.ListUsageRequest, by: list[str]) -> Table:
    names = {*by, *["user"] * request.HasField("user_id"), *["agent"] * request.HasField("agent")}
    if request.HasField("session_id") or names & {"session", "run"}:
        return SESSION_USAGE
    if "user" not in names:
        return AGENT_USAGE
    return DAY_USAGE if names & {"agent", "model", "tool"} else USER_USAGE


def _top_query(
    request: pb.ListUsageRequest, table: Table, by: list[str], is_summed: bool
) -> "Select[*tuple[Any, ...]]":
    """`is_summed` says that each key has one row. With no grouping, an index can then give the order."""
    if not 0 < request.top <= _MAX_TOP or request.page_token:
        raise InvalidArgument(f"top is {request.top}; it must be from 1 to {_MAX_TOP:,}, and goes with no page_token")
    keys = [table.c[name] for name in by]
    sums = {name: table.c[name] if is_summed else func.sum(table.c[name]) for name in COUNTERS}
    orders: dict[int, list[Any]] = {
        pb.USAGE_MEASURE_UNSPECIFIED: [sums["nanos"], sums["total_tokens"]],
        pb.USAGE_MEASURE_TOKENS: [sums["total_tokens"]],
        pb.USAGE_MEASURE_STEPS: [sums["model_calls"] + sums["tool_calls"]],
    }
    if request.measure not in orders:
        raise InvalidArgument("usage can be ranked by cost, by tokens or by steps")
    query = select(*keys, *sums.values()).order_by(*(one.desc() for one in orders[request.measure]), *keys)
    return (query if is_summed else query.group_by(*keys)).limit(request.top)


def _parse_day(field: str, text: str, default: date) -> int:
    try:
        return ((date.fromisoformat(text) if text else default) - _EPOCH).days
    except ValueError:
        raise InvalidArgument(f"{field} is {text[:80]!r}; write a day as YYYY-MM-DD") from None


def _format_day(day: int) -> str:
    return (_EPOCH + timedelta(days=day)).isoformat()


def _parse_page_token(token: str, by: list[str]) -> list[str | int]:
    try:
        keys = zip(by, map(str, orjson.loads(base64.urlsafe_b64decode(token))), strict=True)
        after = [(date.fromisoformat(key) - _EPOCH).days if name == "day" else key for name, key in keys]
    except (ValueError, TypeError):
        after = []
    if not after:
        raise bad_page_token(token)
    return after
