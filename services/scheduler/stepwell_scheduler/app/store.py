"""What a client can ask of the long-term store, by any protocol.

The store is the tenant's. An end user reaches what the project's handlers allow, or else what `store.user_namespaces`
opens to it.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, PutOp, SearchOp

from stepwell._auth.principal import Principal
from stepwell._wire import user_json
from stepwell.errors import InputTooLarge, InvalidArgument, PermissionDenied
from stepwell.v1 import item_pb2 as pb
from stepwell_scheduler.app.authorization import Authorizer
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.permits import Permit
from stepwell_scheduler.engine.store import Store
from stepwell_scheduler.engine.store_matching import WILDCARD

_MAX_LIMIT, _MAX_OFFSET = 1000, 1_000_000
_MAX_SEARCH_BYTES = 64 * 2**10


class _Allowed(NamedTuple):
    """A request as the project's handler has left it, with the store to make it in."""

    store: Store
    namespace: tuple[str, ...]
    value: dict[str, Any]
    permit: Permit


class Items:
    """The operations on a tenant's items. Each takes a public request."""

    def __init__(self, authorizer: Authorizer, graphs: Graphs) -> None:
        self._authorizer = authorizer
        self._graphs = graphs
        self._settings = graphs.settings.store

    async def put(self, request: pb.PutItemRequest, caller: Principal) -> pb.PutItemResponse:
        if not request.namespace:
            raise InvalidArgument("namespace is empty; give it at least one label")
        _check_index(request)
        ttl = self._settings.ttl.default_ttl
        if request.HasField("ttl"):
            ttl = request.ttl.ToNanoseconds() / 60e9 or None
        given = {
            "key": request.key,
            "value": user_json.parse_object("value", request.value_json, user_json.MAX_BYTES),
            "index": list(request.index.paths) or False if request.HasField("index") else None,
            "ttl": ttl,
        }
        store, namespace, value, _ = await self._allow(caller, "put", "namespace", request.namespace, given)
        await store.write([PutOp(namespace, value["key"], value["value"], value["index"], value["ttl"])])
        return pb.PutItemResponse()

    async def get(self, request: pb.GetItemRequest, caller: Principal) -> pb.GetItemResponse:
        given = {"key": request.key, "refresh_ttl": self._refreshes(request)}
        store, namespace, value, _ = await self._allow(caller, "get", "namespace", request.namespace, given)
        found = await store.read(GetOp(namespace, value["key"], value["refresh_ttl"]))
        return pb.GetItemResponse(item=_as_message(found) if found else None)

    async def delete(self, request: pb.DeleteItemRequest, caller: Principal) -> pb.DeleteItemResponse:
        given = {"key": request.key}
        store, namespace, value, _ = await self._allow(caller, "delete", "namespace", request.namespace, given)
        await store.write([PutOp(namespace, value["key"], None)])
        return pb.DeleteItemResponse()

    async def search(self, request: pb.SearchItemsRequest, caller: Principal) -> pb.SearchItemsResponse:
        given = _read_page(request, 10) | {
            "filter": user_json.parse_object("filter", request.filter_json or "{}", _MAX_SEARCH_BYTES) or None,
            "query": user_json.check_size("query", request.query, _MAX_SEARCH_BYTES) or None,
            "refresh_ttl": self._refreshes(request),
        }
        store, prefix, value, permit = await self._allow(
            caller, "search", "namespace_prefix", request.namespace_prefix, given
        )
        if value["query"] and not store.index:
            raise InvalidArgument("'query' needs semantic search, and store.index is not set; set it, or leave it out")
        op = SearchOp(prefix, **{name: value[name] for name in given})
        found = await store.find(op, functools.partial(permit.admits, permit.owner) if permit.filter else None)
        return pb.SearchItemsResponse(items=(_as_message(item, item.score) for item in found))

    async def namespaces(
        self, request: pb.ListItemNamespacesRequest, caller: Principal
    ) -> pb.ListItemNamespacesResponse:
        if request.max_depth < 0:
            raise InvalidArgument(f"max_depth is {request.max_depth}; it cannot be negative")
        given = _read_page(request, 100) | {
            "suffix": _check_labels("suffix", request.suffix) or None,
            "max_depth": request.max_depth or None,
        }
        store, prefix, value, permit = await self._allow(caller, "list_namespaces", "prefix", request.prefix, given)
        conditions = MatchCondition("prefix", prefix), MatchCondition("suffix", _from_handler(value["suffix"]))
        op = ListNamespacesOp(conditions, value["max_depth"], value["limit"], value["offset"])
        # A handler judges labels as text, so one that it has passed or added must match no other user's.
        found = await store.namespaces(op, None if caller.end_user and not permit.owner else WILDCARD)
        return pb.ListItemNamespacesResponse(namespaces=(pb.ItemNamespace(labels=labels) for labels in found))

    async def _allow(
        self, caller: Principal, action: str, field: str, labels: Sequence[str], given: dict[str, Any]
    ) -> _Allowed:
        value = {"namespace": _check_labels(field, labels), **given}
        if action == "list_namespaces" and not labels:
            value["namespace"] = None
        permit = await self._authorizer.authorize(caller, "store", action, value)
        namespace = _from_handler(value["namespace"])
        # A handler that is meant for threads filters by metadata, which no item has. It has not opened this namespace.
        is_unjudged = permit.filter and action != "search" and namespace == tuple(labels)
        if permit.owner or is_unjudged:
            own = self._settings.namespaces_of(caller.user)
            # A user whose name is the wildcard would list everyone's.
            if not any(namespace[: len(prefix)] == prefix and WILDCARD not in prefix for prefix in own):
                reachable = ", ".join(str(list(prefix)) for prefix in own) or "none"
                raise PermissionDenied(f"an end user reaches the namespaces of store.user_namespaces: {reachable}")
        return _Allowed(self._graphs.store(caller.tenant, caller.user), namespace, value, permit)

    def _refreshes(self, request: pb.GetItemRequest | pb.SearchItemsRequest) -> bool:
        return request.refresh_ttl if request.HasField("refresh_ttl") else self._settings.ttl.refresh_on_read


def _check_labels(field: str, labels: Sequence[str]) -> tuple[str, ...]:
    for label in labels:
        if not label or "." in label or "\0" in label:
            raise InvalidArgument(f"{field} has the label {label!r:.80}; a label is not empty, and has no dot or NUL")
    return tuple(labels)


def _check_index(request: pb.PutItemRequest) -> None:
    """Each part that a path names may be a copy of the whole value, and all are made before any is counted."""
    parts = sum(path.count(",") + 1 for path in request.index.paths)
    if parts * len(request.value_json) > user_json.MAX_BYTES:
        raise InputTooLarge(
            f"index: {parts:,} parts of a value of {len(request.value_json):,} characters are too many to embed; "
            "name fewer, or store it as several items"
        )


def _from_handler(labels: object) -> tuple[str, ...]:
    """A label that a handler adds, such as a user's email address, may hold a dot, and stays one label."""
    if labels is None:
        return ()
    if not (isinstance(labels, list | tuple) and all(isinstance(label, str) for label in labels)):
        raise PermissionDenied("the project's handler for the store gave a namespace that is not a tuple of strings")
    return tuple(labels)


def _read_page(request: pb.SearchItemsRequest | pb.ListItemNamespacesRequest, default: int) -> dict[str, Any]:
    if not 1 <= (limit := request.limit if request.HasField("limit") else default) <= _MAX_LIMIT:
        raise InvalidArgument(f"limit is {limit}; give one from 1 to {_MAX_LIMIT:,}")
    if not 0 <= request.offset <= _MAX_OFFSET:
        raise InvalidArgument(f"offset is {request.offset}; give one from 0 to {_MAX_OFFSET:,}")
    return {"limit": limit, "offset": request.offset}


def _as_message(item: Item, score: float | None = None) -> pb.Item:
    message = pb.Item(namespace=item.namespace, key=item.key, value_json=orjson.dumps(item.value).decode(), score=score)
    message.create_time.FromDatetime(item.created_at)
    message.update_time.FromDatetime(item.updated_at)
    return message
