"""UsageService."""

import base64
import functools
from collections import defaultdict
from datetime import date, timedelta

import orjson

from stepwell._auth.principal import Principal
from stepwell._wire.budgets import NANOS
from stepwell._wire.ids import check_id
from stepwell._wire.names import names_of
from stepwell._wire.paging import bad_page_token
from stepwell.errors import InvalidArgument
from stepwell.v1 import usage_pb2 as pb
from stepwell_observer.ledger import COUNTERS, Ledger

_EPOCH = date(1970, 1, 1)
_PAGE_ROWS = 10_000
_KEYS = {number: name.lower() for number, name in names_of(pb.UsageKey.DESCRIPTOR).items()}


class UsageServicer:
    """Serves UsageService, by adding up the ledger's entries under the keys that a request names."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def ListUsage(self, request: pb.ListUsageRequest, caller: Principal) -> pb.ListUsageResponse:
        if not _KEYS.keys() >= set(request.by):
            raise InvalidArgument(f"usage can be grouped by: {', '.join(_KEYS.values())}")
        by, after = [_KEYS[number] for number in dict.fromkeys(request.by)], _parse_page_token(request.page_token)
        sums = await self._add_up(request, caller.tenant, by)
        # The token is the last row's key, so rows that appear between two pages shift nothing.
        keys = sorted(key for key in sums if after is None or key > after)
        response = pb.ListUsageResponse()
        for key in keys[:_PAGE_ROWS]:
            counters = dict(zip(COUNTERS, map(int, sums[key]), strict=True))
            usd = counters.pop("nanos") / NANOS
            response.rows.add(usd=usd, **dict(zip(by, key, strict=True)), **counters)
        if len(keys) > _PAGE_ROWS:
            response.next_page_token = base64.urlsafe_b64encode(orjson.dumps(keys[_PAGE_ROWS - 1])).decode()
        return response

    async def _add_up(
        self, request: pb.ListUsageRequest, tenant: str, by: list[str]
    ) -> dict[tuple[str, ...], list[int]]:
        first, last = _parse_day("since", request.since, _EPOCH), _parse_day("until", request.until, date.max)
        if first > last:
            raise InvalidArgument(f"since is {_format_day(first)}, which is after until; swap them")
        session = check_id("the session", request.session_id, required=True) if request.HasField("session_id") else None
        if session or "session" in by or "run" in by:
            entries = self._ledger.sessions(tenant, first, session)
        else:
            entries = self._ledger.days(tenant, first, last)
        user = request.user_id if request.HasField("user_id") else None
        agent = request.agent if request.HasField("agent") else None
        zeros = [0] * len(COUNTERS)
        sums: dict[tuple[str, ...], list[int]] = defaultdict(lambda: zeros, {} if by else {(): zeros})
        async for entry in entries:
            if first <= entry.day <= last and user in (None, entry.user) and agent in (None, entry.agent):
                keys = entry._asdict() | {"tenant": tenant, "day": _format_day(entry.day)}
                key = tuple(keys[name] for name in by)
                sums[key] = [sum(pair) for pair in zip(sums[key], entry.counters, strict=False)]
        return sums


def _parse_day(field: str, text: str, default: date) -> int:
    try:
        return ((date.fromisoformat(text) if text else default) - _EPOCH).days
    except ValueError:
        raise InvalidArgument(f"{field} is {text[:80]!r}; write a day as YYYY-MM-DD") from None


@functools.cache
def _format_day(day: int) -> str:
    return (_EPOCH + timedelta(days=day)).isoformat()


def _parse_page_token(token: str) -> tuple[str, ...] | None:
    try:
        return tuple(map(str, orjson.loads(base64.urlsafe_b64decode(token)))) if token else None
    except (ValueError, TypeError):
        raise bad_page_token(token) from None
