"""The routes of the long-term store."""

from datetime import UTC, timedelta
from typing import Annotated, Any

import orjson
from pydantic import BeforeValidator, Field
from starlette.responses import Response

from stepwell._config.store import MAX_TTL_MINUTES
from stepwell.v1 import item_pb2 as pb
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.http_api.options import Limit, Offset
from stepwell_scheduler.http_api.request import HttpRequest, reply


class _Item(Options):
    """The options that name one item."""

    namespace: Annotated[tuple[str, ...], BeforeValidator(lambda one: one.split(".") if isinstance(one, str) else one)]
    key: str


class _Read(_Item):
    """The options of a request for an item."""

    # In a query, an empty key is the same as none.
    key: str = ""
    refresh_ttl: bool | None = None


class _Write(_Item):
    """The body of a write."""

    value: dict[str, Any]
    index: Annotated[list[str] | None, BeforeValidator(lambda given: [] if given is False else given)] = None
    ttl: Annotated[float, Field(gt=0, le=MAX_TTL_MINUTES, strict=True)] | None = None


class _Search(Options):
    """The body of a search for items."""

    namespace_prefix: tuple[str, ...] = ()
    query: str = ""
    filter: dict[str, Any] = {}
    limit: Limit = 10
    offset: Offset = 0
    refresh_ttl: bool | None = None


class _Listing(Options):
    """The body of a request for namespaces."""

    prefix: tuple[str, ...] = ()
    suffix: tuple[str, ...] = ()
    max_depth: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    limit: Limit = 100
    offset: Offset = 0


async def put(request: HttpRequest, item: _Write) -> Response:
    asked = pb.PutItemRequest(
        namespace=item.namespace,
        key=item.key,
        value_json=orjson.dumps(item.value).decode(),
        index=None if item.index is None else pb.IndexedFields(paths=item.index),
    )
    if item.ttl:
        # Rounded down to 0, it would mean for ever.
        asked.ttl.FromTimedelta(timedelta(minutes=item.ttl) or timedelta.resolution)
    await request.client.ask(request.client.api.items.put, asked)
    return Response(status_code=204)


async def get(request: HttpRequest, item: _Read) -> Response:
    found = await request.client.ask(request.client.api.items.get, pb.GetItemRequest(**dict(item)))
    return reply(_as_json(found.item) if found.HasField("item") else None)


async def delete(request: HttpRequest, item: _Item) -> Response:
    await request.client.ask(request.client.api.items.delete, pb.DeleteItemRequest(**dict(item)))
    return Response(status_code=204)


async def search(request: HttpRequest, options: _Search) -> Response:
    asked = pb.SearchItemsRequest(**options.model_dump(exclude={"filter"}))
    asked.filter_json = orjson.dumps(options.filter).decode()
    found = (await request.client.ask(request.client.api.items.search, asked)).items
    return reply({"items": [_as_json(one) | {"score": one.score if one.HasField("score") else None} for one in found]})


async def namespaces(request: HttpRequest, options: _Listing) -> Response:
    found = await request.client.ask(request.client.api.items.namespaces, pb.ListItemNamespacesRequest(**dict(options)))
    return reply({"namespaces": [list(one.labels) for one in found.namespaces]})


def _as_json(item: pb.Item) -> dict[str, Any]:
    return {
        "namespace": list(item.namespace),
        "key": item.key,
        "value": orjson.loads(item.value_json),
        "created_at": item.create_time.ToDatetime(UTC).isoformat(),
        "updated_at": item.update_time.ToDatetime(UTC).isoformat(),
    }
