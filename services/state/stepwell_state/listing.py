"""Pages of a tenant's runs, sessions and failed webhooks, newest first, merged from the indexes of every partition."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stepwell._redis.database import Database, escape
from stepwell._wire.ids import PARTITIONS, check_id, partition_of
from stepwell._wire.paging import bad_page_token, page_size
from stepwell.errors import InvalidArgument
from stepwell.v1 import run_pb2
from stepwell.v1.checkpoint_pb2 import FindSessionsRequest, FindSessionsResponse
from stepwell.v1.run_state_pb2 import FindRunsRequest, FindRunsResponse
from stepwell.v1.webhook_pb2 import ListWebhooksRequest, ListWebhooksResponse
from stepwell_state import records
from stepwell_state.keys import Key, runs_with, sessions_of, sessions_with

_FIRST_READ_COUNT = 8
"""How many entries are first read from each partition. Ids are spread evenly, so a few from each partition usually make
the page.
"""
_SCANNED_AT_ONCE, _MAX_DEPTH = 12_800, 2000
"""How many runs one script tests against a search's other filters: in all, and in one partition."""
_STATES = [state for state in run_pb2.RunState.values() if state]


class _Entry(NamedTuple):
    """Represents a member of one partition's index, which sorts by its time of creation."""

    created_us: int
    partition: int
    id: bytes


async def find_runs(database: Database, request: FindRunsRequest) -> FindRunsResponse:
    tenant, wanted = escape(request.tenant), request.filter
    facets = {"user": wanted.user_id, "agent": wanted.agent, "tool": wanted.tool, "reason": str(wanted.reason or "")}
    indexes = [runs_with(tenant, facet, value) for facet, value in facets.items() if check_id(f"the {facet}", value)]
    partitions: Iterable[int] = range(PARTITIONS)
    if wanted.state:
        indexes.append(Key.RUNS % (tenant, wanted.state))
    if check_id("the session", wanted.session_id):
        partitions = [partition_of(request.tenant, wanted.session_id)]
        indexes.append(Key.SESSION_RUNS % (tenant, escape(wanted.session_id)))
    search = _search(indexes, [Key.RUNS % (tenant, state) for state in _STATES])
    since, until = wanted.since_time.ToMicroseconds(), wanted.until_time.ToMicroseconds()
    if wanted.HasField("until_time") and since >= until:
        raise InvalidArgument("since_time must be before until_time; swap them")
    token = wanted.page_token or (f"{until}-0" if until else "")
    entries, token = await _page(database, partitions, search, wanted.page_size, token, since)
    runs = [records.to_run(packed).run for packed in await _read(database, "read_runs", tenant, entries)]
    # A run can change between the two reads.
    still = (run for run in runs if wanted.state in (0, run.state) and wanted.reason in (0, run.reason))
    return FindRunsResponse(runs=still, next_page_token=token)


async def find_sessions(database: Database, request: FindSessionsRequest) -> FindSessionsResponse:
    tenant = escape(request.tenant)
    owned = [sessions_of(tenant, request.user_id)] if request.user_id else []
    indexes = owned + [sessions_with(tenant, *pair) for pair in request.having.items()]
    search = _search(indexes, [Key.SESSIONS % tenant])
    entries, token = await _page(database, range(PARTITIONS), search, request.page_size, request.page_token)
    sessions = map(records.to_session, await _read(database, "read_sessions", tenant, entries))
    return FindSessionsResponse(sessions=sessions, next_page_token=token)


async def find_webhooks(database: Database, tenant: str, request: ListWebhooksRequest) -> ListWebhooksResponse:
    search = {"any": [Key.FAILED_WEBHOOKS % escape(tenant)]}
    entries, token = await _page(database, range(PARTITIONS), search, request.page_size, request.page_token)
    webhooks = map(records.to_webhook, await _read(database, "read_webhooks", escape(tenant), entries))
    return ListWebhooksResponse(webhooks=webhooks, next_page_token=token)


def _search(filters: list[str], everything: list[str]) -> dict[str, list[str]]:
    return {"all": filters} if len(filters) > 1 else {"any": filters or everything}


async def _page(
    database: Database, partitions: Iterable[int], search: dict[str, list[str]], asked: int, token: str, lowest: int = 0
) -> tuple[list[_Entry], str]:
    size = page_size(asked)
    found: dict[int, list[_Entry]] = {}
    floors: dict[int, tuple[int, int]] = {}
    """For each partition, the place below which it has not been searched."""

    async def scan(where: list[int], count: int) -> list[_Entry]:
        highest = {partition: _highest(token, partition) for partition in where}
        depth = max(count, min(_MAX_DEPTH, _SCANNED_AT_ONCE // len(where)))
        replies = await database.script_across(
            "read_indexes", highest, **search, lowest=lowest, count=count, depth=depth
        )
        for partition, (entries, floor) in replies.items():
            found[partition] = [_Entry(created_us, partition, member) for created_us, member in entries]
            floors[partition] = floor, partition
        return sorted((entry for entries in found.values() for entry in entries), reverse=True)[: size + 1]

    def unsearched(newest: list[_Entry]) -> list[int]:
        needed = newest[-1][:2] if len(newest) > size else (0, PARTITIONS)
        return [partition for partition, floor in floors.items() if floor > needed]

    newest = await scan(list(partitions), _FIRST_READ_COUNT)
    if crowded := unsearched(newest):
        newest = await scan(crowded, size + 1)
    if unsearched(newest):
        end = max(floors.values())
        page = [entry for entry in newest if entry[:2] >= end]
        return page, "{}-{}".format(*end)
    return newest[:size], "{}-{}".format(*newest[size - 1]) if len(newest) > size else ""


def _highest(token: str, partition: int) -> str:
    """Return the bound on a partition's scores. Two partitions can have entries of the same microsecond."""
    if not token:
        return "+inf"
    if not (match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,3})", token)):
        raise bad_page_token(token)
    return match[1] if partition < int(match[2]) else f"({match[1]}"


async def _read(database: Database, script: str, tenant: str, entries: list[_Entry]) -> list[bytes]:
    ids = defaultdict(list)
    for entry in entries:
        ids[entry.partition].append(entry.id)
    replies = await database.script_across(script, ids, tenant=tenant)
    return [packed for entry in entries if (packed := replies[entry.partition].pop(0))]
