"""The routes of the long-term store."""

from typing import Annotated, Any, Literal

from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from pydantic import BeforeValidator, PositiveInt
from starlette.responses import Response

from stepwell_scheduler.app.options import Options
from stepwell_scheduler.app.store import use_store
from stepwell_scheduler.http_api.options import Limit, Offset
from stepwell_scheduler.http_api.request import HttpRequest, reply


class _Item(Options):
    """The options that name one item."""

    namespace: Annotated[tuple[str, ...], BeforeValidator(lambda one: one.split(".") if isinstance(one, str) else one)]
    key: str = ""


class _Read(_Item):
    """The options of a request for an item."""

    # No item expires, so either value holds.
    refresh_ttl: bool = False


class _Write(_Item):
    """The body of a write."""

    value: dict[str, Any]
    index: Literal[False] = False


class _Search(Options):
    """The body of a search for items."""

    namespace_prefix: tuple[str, ...] = ()
    filter: dict[str, Any] = {}
    limit: Limit = 10
    offset: Offset = 0
    refresh_ttl: bool = False


class _Listing(Options):
    """The body of a request for namespaces."""

    prefix: tuple[str, ...] = ()
    suffix: tuple[str, ...] = ()
    max_depth: PositiveInt | None = None
    limit: Limit = 100
    offset: Offset = 0


async def put(request: HttpRequest, item: _Write) -> Response:
    await use_store(request.client, item.namespace, PutOp(item.namespace, item.key, item.value))
    return Response(status_code=204)


async def get(request: HttpRequest, item: _Read) -> Response:
    found = await use_store(request.client, item.namespace, GetOp(item.namespace, item.key))
    return reply(found and found.dict())


async def delete(request: HttpRequest, item: _Item) -> Response:
    await use_store(request.client, item.namespace, PutOp(item.namespace, item.key, None))
    return Response(status_code=204)


async def search(request: HttpRequest, asked: _Search) -> Response:
    op = SearchOp(asked.namespace_prefix, asked.filter, asked.limit, asked.offset)
    return reply({"items": [item.dict() for item in await use_store(request.client, asked.namespace_prefix, op)]})


async def namespaces(request: HttpRequest, asked: _Listing) -> Response:
    conditions = MatchCondition("prefix", asked.prefix), MatchCondition("suffix", asked.suffix)
    op = ListNamespacesOp(tuple(one for one in conditions if one.path), asked.max_depth, asked.limit, asked.offset)
    return reply({"namespaces": await use_store(request.client, asked.prefix, op)})
