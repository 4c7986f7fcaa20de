"""LangGraph's long-term store, kept by the state service."""

import itertools
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import orjson
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)

from stepwell._wire import user_json
from stepwell.errors import InvalidArgument
from stepwell.v1 import store_pb2 as pb
from stepwell_scheduler import plain
from stepwell_scheduler.concurrency.blocking import run_blocking
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.store_matching import WILDCARD, fields_test, namespace_matches

if TYPE_CHECKING:
    from stepwell.v1.store_pb2_grpc import StoreServiceAsyncStub

Request = TypeVar("Request")
Response = TypeVar("Response")

_EPOCH = datetime.fromtimestamp(0, UTC)
# One call is one script, during which Redis serves nobody else.
_WRITES_A_CALL = 200
_BYTES_A_CALL = 4 * 2**20


class Store(BaseStore):
    """One tenant's items, for any thread or loop. Results are ordered by namespace, then by key.

    ValueTree are parsed and filtered here, on the graph's thread, so that a large search costs state only its pages.
    """

    def __init__(self, stub: "StoreServiceAsyncStub", tenant: str, bridge: Bridge) -> None:
        self._stub = stub
        self._tenant = tenant
        self._bridge = bridge

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return run_blocking(self.abatch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, a batch's reads come before its writes, wherever they stand in it."""
        results: list[Result] = []
        writes = []
        for op in ops:
            validate_op_namespace(op)
            match op:
                case GetOp():
                    results.append(await self._get(op))
                case SearchOp():
                    results.append(await self._search(op))
                case ListNamespacesOp():
                    results.append(await self._list_namespaces(op))
                case PutOp():
                    writes.append(_as_write(op))
                    results.append(None)
        await self._write(writes)
        return results

    async def _get(self, op: GetOp) -> Item | None:
        request = pb.ReadItemRequest(tenant=self._tenant, namespace=op.namespace, key=op.key)
        response = await self._call(self._stub.ReadItem, request)
        return Item(**_fields(response.item)) if response.HasField("item") else None

    async def _search(self, op: SearchOp) -> list[SearchItem]:
        _check_counts(limit=op.limit, offset=op.offset)
        matches = fields_test(orjson.loads(plain.to_json(op.filter or {})))
        # With no filter, state can tell by itself which items are wanted.
        skip, offset = (0, op.offset) if op.filter else (op.offset, 0)
        request = pb.ListItemsRequest(tenant=self._tenant, prefix=op.namespace_prefix, skip=skip)
        found: list[SearchItem] = []
        while len(found) < op.limit:
            request.page_size = 0 if op.filter else min(op.limit - len(found), 2**31)
            page = await self._call(self._stub.ListItems, request)
            selected = [SearchItem(**fields) for fields in map(_fields, page.items) if matches(fields["value"])]
            found += selected[offset:]
            offset = max(0, offset - len(selected))
            if not page.next_page_token:
                break
            request.page_token, request.skip = page.next_page_token, 0
        return found[: op.limit]

    async def _list_namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        _check_counts(limit=op.limit, offset=op.offset, max_depth=op.max_depth or 0)
        conditions = op.match_conditions or ()
        pattern = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        request = pb.ListNamespacesRequest(tenant=self._tenant, prefix=itertools.takewhile(WILDCARD.__ne__, pattern))
        found: dict[tuple[str, ...], None] = {}
        while len(found) < op.offset + op.limit:
            page = await self._call(self._stub.ListNamespaces, request)
            namespaces = [tuple(namespace.labels) for namespace in page.namespaces]
            for namespace in namespaces:
                if all(namespace_matches(namespace, condition) for condition in conditions):
                    found[namespace[: op.max_depth]] = None
            if not page.more:
                break
            # Whatever else lies below a namespace that is listed at full depth would only list it again.
            last = namespaces[-1][: op.max_depth]
            request.skip_children = len(last) == op.max_depth and last in found
            request.after.CopyFrom(pb.StoreNamespace(labels=last if request.skip_children else namespaces[-1]))
        return list(found)[op.offset : op.offset + op.limit]

    async def _write(self, writes: list[pb.ItemWrite]) -> None:
        start = size = 0
        for end, write in enumerate(writes, 1):
            size += write.ByteSize()
            if end == len(writes) or end - start == _WRITES_A_CALL or size >= _BYTES_A_CALL:
                await self._call(
                    self._stub.WriteItems, pb.WriteItemsRequest(tenant=self._tenant, writes=writes[start:end])
                )
                start, size = end, 0

    async def _call(self, method: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
        async def call() -> Response:
            return await method(request)

        return await self._bridge.call(call())


def _as_write(op: PutOp) -> pb.ItemWrite:
    if op.value is None:
        return pb.ItemWrite(namespace=op.namespace, key=op.key)
    if op.ttl is not None:
        raise NotImplementedError("TTL is not supported by Stepwell's store; leave `ttl` out")
    field = f"the store value for {op.key!r:.80}"
    try:
        text = plain.to_exact_json(dict(op.value)).decode()
    except (TypeError, ValueError) as error:
        raise InvalidArgument(
            f"{field} must be a dict of values that JSON can hold: {error.__cause__ or error}"
        ) from None
    user_json.parse(field, text)
    return pb.ItemWrite(namespace=op.namespace, key=op.key, value_json=text)


def _fields(item: pb.StoredItem) -> dict[str, Any]:
    return {
        "namespace": tuple(item.namespace),
        "key": item.key,
        "value": orjson.loads(item.value_json),
        "created_at": _EPOCH + timedelta(microseconds=item.created_us),
        "updated_at": _EPOCH + timedelta(microseconds=item.updated_us),
    }


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if count < 0:
            raise InvalidArgument(f"a store's {name} must be 0 or more, not {count}")
