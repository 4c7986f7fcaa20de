"""Pages of a tenant's runs and sessions, newest first, merged from the indexes of every partition."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stepwell._serving.database import Database, escape
from stepwell._wire.ids import PARTITIONS, check_id, partition_of
from stepwell.errors import InvalidArgument
from stepwell.v1 import run_pb2
from stepwell.v1.checkpoint_pb2 import FindSessionsRequest, FindSessionsResponse
from stepwell.v1.run_state_pb2 import FindRunsRequest, FindRunsResponse
from stepwell_state import records
from stepwell_state.keys import Key

_DEFAULT_PAGE = 50
_MAX_PAGE = 500
_FIRST_LOOK = 8
"""Ids are spread evenly, so a few from each partition usually make the page."""
_STATES = [state for state in run_pb2.RunState.values() if state]


class _Entry(NamedTuple):
    created_us: int
    partition: int
    id: bytes


async def find_runs(database: Database, request: FindRunsRequest) -> FindRunsResponse:
    tenant, wanted = escape(request.tenant), request.filter
    partitions: Iterable[int] = range(PARTITIONS)
    if check_id("session_id", wanted.session_id):
        partitions = [partition_of(request.tenant, wanted.session_id)]
        indexes = [Key.SESSION_RUNS % (tenant, escape(wanted.session_id))]
    else:
        indexes = [Key.RUNS % (tenant, state) for state in ([wanted.state] if wanted.state else _STATES)]
    entries, token = await _page(database, partitions, indexes, wanted.page_size, wanted.page_token)
    runs = [records.to_run(packed).run for packed in await _read(database, "read_runs", tenant, entries)]
    return FindRunsResponse(runs=[run for run in runs if wanted.state in (0, run.state)], next_page_token=token)


async def find_sessions(database: Database, request: FindSessionsRequest) -> FindSessionsResponse:
    tenant = escape(request.tenant)
    indexes = [Key.SESSIONS % tenant]
    entries, token = await _page(database, range(PARTITIONS), indexes, request.page_size, request.page_token)
    sessions = map(records.to_session, await _read(database, "read_sessions", tenant, entries))
    return FindSessionsResponse(sessions=sessions, next_page_token=token)


def page_size(asked: int) -> int:
    if asked < 0:
        raise InvalidArgument(f"page_size is {asked}; it cannot be negative")
    return min(asked or _DEFAULT_PAGE, _MAX_PAGE)


async def _page(
    database: Database, partitions: Iterable[int], indexes: list[str], asked: int, token: str
) -> tuple[list[_Entry], str]:
    size = page_size(asked)
    found: dict[int, list[_Entry]] = {}

    async def look(where: Iterable[int], count: int) -> list[_Entry]:
        highest = {partition: _highest(token, partition) for partition in where}
        replies = await database.script_across("read_indexes", highest, indexes=indexes, count=count)
        for partition, reply in replies.items():
            found[partition] = [_Entry(created_us, partition, member) for created_us, member in reply]
        return sorted((entry for entries in found.values() for entry in entries), reverse=True)[: size + 1]

    newest = await look(partitions, _FIRST_LOOK)
    if crowded := [at for at, entries in found.items() if len(entries) == _FIRST_LOOK and entries[-1] in newest]:
        newest = await look(crowded, size + 1)
    page = newest[:size]
    return page, f"{page[-1].created_us}-{page[-1].partition}" if len(newest) > size else ""


def _highest(token: str, partition: int) -> str:
    """The bound on a partition's scores. Two partitions can have entries of the same microsecond."""
    if not token:
        return "+inf"
    if not (match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,3})", token)):
        raise InvalidArgument(f"page_token {token[:80]!r} is not one that a list gave")
    return match[1] if partition < int(match[2]) else f"({match[1]}"


async def _read(database: Database, script: str, tenant: str, entries: list[_Entry]) -> list[bytes]:
    ids = defaultdict(list)
    for entry in entries:
        ids[entry.partition].append(entry.id)
    replies = await database.script_across(script, ids, tenant=tenant)
    return [packed for entry in entries if (packed := replies[entry.partition].pop(0))]
