"""Searches threads. State narrows them by owner and by plain metadata values, and the rest is tested here."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator
from typing import Annotated, Literal

import orjson
from pydantic import Field
from starlette.responses import Response

from stepwell._wire.paging import MAX_PAGE_SIZE
from stepwell.errors import InvalidArgument, SessionNotFound
from stepwell.v1 import session_pb2 as pb
from stepwell_scheduler import plain
from stepwell_scheduler.app.turns import STATELESS
from stepwell_scheduler.http_api.options import MAX_LIST_BYTES, Options, Paged, Wanted, contains
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.threads import AGENT_KEYS, Thread, metadata_of

MAX_SCANNED = 10_000
_READ_AT_ONCE = 16
# State indexes an attribute's JSON as it was written, and every writer spells these alike.
_ONE_SPELLING = re.compile(r'"[\w .:@|-]{0,100}"|true|false', re.ASCII)


class _Filter(Options):
    metadata: Wanted = {}
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    ids: Annotated[list[str], Field(max_length=1000)] | None = None


class _Search(_Filter, Paged):
    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"


async def search(visit: HttpRequest) -> Response:
    options = await visit.options(_Search)
    in_order = (options.sort_by, options.sort_order, options.ids) == ("created_at", "desc", None)
    found = await _find(visit, options, options.offset + options.limit if in_order else None)
    found.sort(key=lambda thread: thread.summary()[options.sort_by], reverse=options.sort_order == "desc")
    page, described = options.page(found), list[bytes]()
    for start in range(0, len(page), _READ_AT_ONCE):
        some = page[start : start + _READ_AT_ONCE]
        described += map(plain.to_json, await asyncio.gather(*(one.describe(visit, options.select) for one in some)))
        if sum(map(len, described)) > MAX_LIST_BYTES and len(described) > 1:
            raise InvalidArgument(f"these threads are over {MAX_LIST_BYTES:,} bytes; lower the limit, or select less")
    return reply(list(map(orjson.Fragment, described)))


async def count(visit: HttpRequest) -> Response:
    return reply(len(await _find(visit, await visit.options(_Filter), None)))


async def _find(visit: HttpRequest, wanted: _Filter, enough: int | None) -> list[Thread]:
    found: list[Thread] = []
    async for sessions in _candidates(visit, wanted, enough or MAX_PAGE_SIZE):
        matching = []
        for session in sessions:
            if contains(metadata_of(session), wanted.metadata):
                matching.append(session)
            await asyncio.sleep(0)
        threads = await asyncio.gather(*(Thread.of(visit, one) for one in matching))
        found += [one for one in threads if wanted.status is None or wanted.status == one.summary()["status"]]
        if enough and len(found) >= enough:
            break
    return found


async def _candidates(visit: HttpRequest, wanted: _Filter, first_page: int) -> AsyncIterator[list[pb.Session]]:
    if wanted.ids is not None:
        for id in dict.fromkeys(wanted.ids):
            with contextlib.suppress(SessionNotFound):
                yield [(await visit.call(pb.GetSessionRequest(session_id=id))).session]
        return
    spelled = {name: json.dumps(value) for name, value in wanted.metadata.items() if name not in AGENT_KEYS}
    having = dict([(name, text) for name, text in spelled.items() if _ONE_SPELLING.fullmatch(text)][:4])
    request, scanned = pb.ListSessionsRequest(page_size=first_page), 0
    while scanned < MAX_SCANNED:
        page = await visit.call(request, having=having)
        yield [session for session in page.sessions if not session.id.startswith(STATELESS)]
        if not page.next_page_token:
            return
        scanned += max(len(page.sessions), 1)
        request.page_token, request.page_size = page.next_page_token, MAX_PAGE_SIZE
    raise InvalidArgument(
        f"this search would read more than {MAX_SCANNED:,} threads; narrow it by a metadata value such as a user's id"
    )
