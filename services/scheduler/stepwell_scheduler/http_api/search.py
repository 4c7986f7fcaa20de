"""The routes that search and count threads."""

import asyncio
from typing import Annotated, Literal

import orjson
from pydantic import Field
from starlette.responses import Response

from stepwell.errors import InvalidArgument
from stepwell_scheduler import plain
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.app.thread_search import ThreadFilter, find_threads
from stepwell_scheduler.http_api.options import MAX_LIST_BYTES, Paged, Wanted
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.threads import describe_thread, summarise

_READ_AT_ONCE = 16


class _Filter(Options):
    """The body of a count of threads."""

    metadata: Wanted = {}
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    ids: Annotated[list[str], Field(max_length=1000)] | None = None

    def as_filter(self) -> ThreadFilter:
        return ThreadFilter(self.metadata, self.status, self.ids)


class _Search(_Filter, Paged):
    """The body of a search for threads."""

    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"


async def search(request: HttpRequest) -> Response:
    options = await request.options(_Search)
    in_order = (options.sort_by, options.sort_order, options.ids) == ("created_at", "desc", None)
    found = await find_threads(
        request.client, options.as_filter(), options.offset + options.limit if in_order else None
    )
    found.sort(key=lambda thread: summarise(thread)[options.sort_by], reverse=options.sort_order == "desc")
    page, described = options.page(found), list[bytes]()
    for start in range(0, len(page), _READ_AT_ONCE):
        some = page[start : start + _READ_AT_ONCE]
        threads = await asyncio.gather(*(describe_thread(request.client, one, options.select) for one in some))
        described += map(plain.to_json, threads)
        if sum(map(len, described)) > MAX_LIST_BYTES and len(described) > 1:
            raise InvalidArgument(f"these threads are over {MAX_LIST_BYTES:,} bytes; lower the limit, or select less")
    return reply(list(map(orjson.Fragment, described)))


async def count(request: HttpRequest) -> Response:
    return reply(len(await find_threads(request.client, (await request.options(_Filter)).as_filter(), None)))
