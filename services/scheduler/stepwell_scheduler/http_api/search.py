"""The routes that search and count threads."""

import asyncio
import json
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field
from starlette.responses import Response

from stepwell.errors import InvalidArgument
from stepwell.v1 import session_pb2 as pb
from stepwell_scheduler import plain
from stepwell_scheduler.app.extraction import Extraction
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.app.threads import Thread, count_threads, search_threads
from stepwell_scheduler.http_api.options import MAX_LIST_BYTES, Paged, Wanted, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.threads import describe_thread

_READ_AT_ONCE = 16
_EXTRACTED_FROM = ("values", "metadata", "config", "interrupts")
_ORDERS = {
    "thread_id": pb.SESSION_ORDER_ID,
    "status": pb.SESSION_ORDER_STATUS,
    "created_at": pb.SESSION_ORDER_UNSPECIFIED,
    "updated_at": pb.SESSION_ORDER_UPDATE_TIME,
    "state_updated_at": pb.SESSION_ORDER_UPDATE_TIME,
}


class _Filter(Options):
    """The body of a count of threads."""

    metadata: Wanted = {}
    values: Wanted = {}
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    ids: Annotated[list[str], Field(max_length=1000)] | None = None

    def as_request(self) -> pb.ListSessionsRequest:
        return pb.ListSessionsRequest(
            attributes_json=json.dumps(self.metadata),
            values_json=json.dumps(self.values),
            status=pb.SessionStatus.Value(f"SESSION_STATUS_{(self.status or 'unspecified').upper()}"),
            # No session's id is empty, so an empty list finds none.
            session_ids=[""] if self.ids == [] else self.ids,
        )


class _Search(_Filter, Paged):
    """The body of a search for threads."""

    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    extract: dict[str, str] = {}


async def search(request: HttpRequest, options: _Search) -> Response:
    wanted, extraction = options.as_request(), Extraction(options.extract, _EXTRACTED_FROM)

    async def describe(thread: Thread) -> dict[str, Any]:
        if not options.extract:
            return await describe_thread(request.client, thread, options.select)
        whole = await describe_thread(request.client, thread, options.select and [*options.select, *extraction.roots])
        extracted = extraction.of(json.loads(plain.to_json({root: whole[root] for root in extraction.roots})))
        return selected(whole, options.select) | {"extracted": extracted}

    wanted.order, wanted.ascending, wanted.page_size = (
        _ORDERS[options.sort_by],
        options.sort_order == "asc",
        options.limit,
    )
    page, described = await search_threads(request.client, wanted, options.offset), list[bytes]()
    for start in range(0, len(page), _READ_AT_ONCE):
        some = page[start : start + _READ_AT_ONCE]
        described += map(plain.to_json, await asyncio.gather(*map(describe, some)))
        if sum(map(len, described)) > MAX_LIST_BYTES and len(described) > 1:
            raise InvalidArgument(f"these threads are over {MAX_LIST_BYTES:,} bytes; lower the limit, or select less")
    return reply(list(map(orjson.Fragment, described)))


async def count(request: HttpRequest, options: _Filter) -> Response:
    return reply(await count_threads(request.client, options.as_request()))
