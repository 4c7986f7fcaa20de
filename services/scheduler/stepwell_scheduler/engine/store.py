"""LangGraph's long-term store, kept by the state service."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import orjson
import structlog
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
    TTLConfig,
    validate_op_namespace,
)

from stepwell._config.store import StoreSettings
from stepwell.errors import InputTooLarge, InvalidArgument
from stepwell.v1 import store_pb2 as pb
from stepwell_scheduler import plain
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.embedding_call import EmbeddingModel
from stepwell_scheduler.concurrency.blocking import run_blocking, wait
from stepwell_scheduler.engine.store_index import StoreIndex, load_index
from stepwell_scheduler.engine.store_matching import WILDCARD, Test, fields_test, namespace_matches, required_texts
from stepwell_scheduler.engine.store_writes import as_write, own_fields
from stepwell_scheduler.policies.policy import Services

if TYPE_CHECKING:
    from stepwell.v1.store_pb2_grpc import StoreServiceAsyncStub

log = structlog.get_logger()
Request = TypeVar("Request")
Response = TypeVar("Response")

UNRANKED = (
    "a search of the store has a query, but store.index is not set, so its items are not ranked and have no scores; "
    "set store.index for semantic search"
)
_EPOCH = datetime.fromtimestamp(0, UTC)
_WRITES_A_CALL = 200
_BYTES_A_CALL = 4 * 2**20
_IDS_A_CALL = 500
_MAX_FOUND_BYTES = 128 * 2**20
_DEEPEST_RANK = 200_000


class _Found(NamedTuple):
    """An item that a search has selected, as state gave it and as its caller gets it."""

    stored: pb.StoredItem
    item: SearchItem


class Store(BaseStore):
    """One tenant's items, for any thread or loop. With no query, results are ordered by namespace, then by key.

    Values are parsed and filtered here, on the graph's thread, so that a large search costs state only its pages.
    """

    supports_ttl = True

    def __init__(self, stub: "StoreServiceAsyncStub", tenant: str, services: Services) -> None:
        self.ttl_config = ttl_config_of(services.settings.store)
        self.index = services.shared(load_index)
        self._stub = stub
        self._tenant = tenant
        self._bridge = services.bridge

    @abstractmethod
    async def meter(self, model: EmbeddingModel, texts: Sequence[str], embed: Next) -> Any:
        """Make an embedding call, and charge it to whoever this store works for."""

    def report_unranked(self) -> None:
        """Make it known that a query had no index to use. A graph that always passes one goes on, as on LangGraph."""
        _warn_unranked()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return run_blocking(self.abatch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, a batch's reads come before its writes, wherever they stand in it."""
        results: list[Result] = []
        puts = []
        for op in ops:
            validate_op_namespace(op)
            match op:
                case GetOp():
                    results.append(await self.read(op))
                case SearchOp():
                    results.append(await self.find(op))
                case ListNamespacesOp():
                    results.append(await self.namespaces(op))
                case PutOp():
                    puts.append(op)
                    results.append(None)
        await self.write(puts)
        return results

    async def read(self, op: GetOp) -> Item | None:
        request = pb.ReadItemRequest(tenant=self._tenant, namespace=op.namespace, key=op.key)
        response = await self._call(self._stub.ReadItem, request)
        if op.refresh_ttl:
            await self._refresh([response.item])
        return Item(**_fields(response.item)) if response.HasField("item") else None

    async def find(self, op: SearchOp, admits: Test | None = None) -> list[SearchItem]:
        """`admits` is a test that each value must pass beside the filter."""
        _check_counts(limit=op.limit, offset=op.offset)
        wanted = orjson.loads(plain.to_json(op.filter or {}))
        # Taken for the name of a field, it would match nothing.
        if joins := sorted(wanted.keys() & {"$and", "$or", "$not"}):
            raise InvalidArgument(f"a store filter has no operator {joins[0]!r}; name the fields that must all match")
        tests = [test for test in (wanted and fields_test(wanted), admits) if test]
        if op.query and self.index and op.limit:
            found = await self._rank(op, self.index, tests, required_texts(wanted))
        else:
            if op.query and not self.index:
                self.report_unranked()
            found = await self._list(op, tests)
        _check_size(found)
        if op.refresh_ttl:
            await self._refresh(one.stored for one in found)
        return [one.item for one in found]

    async def namespaces(self, op: ListNamespacesOp, wildcard: str | None = WILDCARD) -> list[tuple[str, ...]]:
        _check_counts(limit=op.limit, offset=op.offset, max_depth=op.max_depth or 0)
        conditions = op.match_conditions or ()
        pattern = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        prefix = itertools.takewhile(lambda label: label != wildcard, pattern)
        request = pb.ListNamespacesRequest(tenant=self._tenant, prefix=prefix)
        found: dict[tuple[str, ...], None] = {}
        while len(found) < op.offset + op.limit:
            page = await self._call(self._stub.ListNamespaces, request)
            namespaces = [tuple(namespace.labels) for namespace in page.namespaces]
            for namespace in namespaces:
                if all(namespace_matches(namespace, condition, wildcard) for condition in conditions):
                    found[namespace[: op.max_depth]] = None
            if not page.more:
                break
            # Whatever else lies below a namespace that is listed at full depth would only list it again.
            last = namespaces[-1][: op.max_depth]
            request.skip_children = len(last) == op.max_depth and last in found
            request.after.CopyFrom(pb.StoreNamespace(labels=last if request.skip_children else namespaces[-1]))
        return list(found)[op.offset : op.offset + op.limit]

    async def write(self, puts: Sequence[PutOp]) -> None:
        """Everything is embedded before anything is stored."""
        checked = [as_write(op) for op in puts]
        writes, index = (
            [write for write, _ in checked],
            self.index if any(op.value is not None for op in puts) else None,
        )
        if index:
            # A path with wildcards can take seconds over a large value, and this may be the service's own loop.
            found = (index.texts_of(value, own_fields(one)) if one.value_json else [] for one, value in checked)
            texts: list[list[str]] = await wait(self._bridge.in_thread(list, found))
            for write, vectors in zip(writes, await index.embed_items(texts, self.meter), strict=True):
                write.vectors.extend(vectors)
        for some in in_calls(writes):
            request = pb.WriteItemsRequest(tenant=self._tenant, writes=some, index=index.spec if index else None)
            await self._call(self._stub.WriteItems, request)

    async def _list(self, op: SearchOp, tests: list[Test]) -> list[_Found]:
        # With no test, state can tell by itself which items are wanted.
        skip, offset = (0, op.offset) if tests else (op.offset, 0)
        request = pb.ListItemsRequest(tenant=self._tenant, prefix=op.namespace_prefix, skip=skip)
        found: list[_Found] = []
        while len(found) < op.limit:
            request.page_size = 0 if tests else min(op.limit - len(found), 2**31)
            page = await self._call(self._stub.ListItems, request)
            selected = [one for stored in page.items if (one := _select(stored, None, tests))]
            found += selected[offset:]
            _check_size(found[: op.limit])
            offset = max(0, offset - len(selected))
            if not page.next_page_token:
                break
            request.page_token, request.skip = page.next_page_token, 0
        return found[: op.limit]

    async def _rank(self, op: SearchOp, index: StoreIndex, tests: list[Test], texts: list[bytes]) -> list[_Found]:
        """Go further and further down the ranking, until enough items have passed the tests."""
        wanted = op.offset + op.limit
        request = pb.RankItemsRequest(
            tenant=self._tenant, prefix=op.namespace_prefix, index=index.spec, containing=texts
        )
        request.count = min(wanted, _DEEPEST_RANK)
        request.vector = await index.embed_query(str(op.query), self.meter)
        known: dict[bytes, _Found | None] = {}
        while True:
            ranking, found = (await self._call(self._stub.RankItems, request)).items, list[_Found]()
            for place, ranked in enumerate(ranking):
                if ranked.id not in known:
                    _check_size(found)
                    known |= await self._read_ranked(ranking[place : place + _IDS_A_CALL], tests)
                if one := known[ranked.id]:
                    found.append(one)
                    if len(found) == wanted:
                        return found[op.offset :]
            if len(ranking) < request.count:
                return found[op.offset :]
            if request.count == _DEEPEST_RANK:
                raise InvalidArgument(
                    f"this filter, offset and limit reach past the {_DEEPEST_RANK:,} items nearest to the query; "
                    "search a narrower namespace"
                )
            request.count = min(8 * request.count, _DEEPEST_RANK)

    async def _read_ranked(self, ranking: Sequence[pb.RankedItem], tests: list[Test]) -> dict[bytes, _Found | None]:
        """Test the first of these items, and as many of the next as one call can bring."""
        stored = {one.id: one.item for one in itertools.takewhile(lambda one: one.HasField("item"), ranking)}
        if not (covered := len(stored)):
            request = pb.FetchItemsRequest(tenant=self._tenant, ids=[one.id for one in ranking])
            page = await self._call(self._stub.FetchItems, request)
            stored, covered = {item.id: item for item in page.items}, page.covered
        scores = {one.id: one.score if one.HasField("score") else None for one in ranking[:covered]}
        return {id: _select(stored[id], score, tests) if id in stored else None for id, score in scores.items()}

    async def _refresh(self, items: Iterable[pb.StoredItem]) -> None:
        if ids := [item.id for item in items if item.ttl_us]:
            await self._call(self._stub.RefreshItems, pb.RefreshItemsRequest(ids=ids))

    async def _call(self, method: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
        async def call() -> Response:
            return await method(request)

        return await self._bridge.call(call())


Part = TypeVar("Part", pb.ItemWrite, pb.ItemVectors)


def in_calls(parts: list[Part]) -> Iterable[list[Part]]:
    """Cut writes into lists that are each small enough for one transaction."""
    start = size = 0
    for end, part in enumerate(parts, 1):
        size += part.ByteSize()
        if end == len(parts) or end - start == _WRITES_A_CALL or size >= _BYTES_A_CALL:
            yield parts[start:end]
            start, size = end, 0


def ttl_config_of(settings: StoreSettings) -> TTLConfig:
    return cast(TTLConfig, dict(settings.ttl))


@functools.cache
def _warn_unranked() -> None:
    log.warning(UNRANKED)


def _select(stored: pb.StoredItem, score: float | None, tests: list[Test]) -> _Found | None:
    fields = _fields(stored)
    return _Found(stored, SearchItem(**fields, score=score)) if all(test(fields["value"]) for test in tests) else None


def _fields(item: pb.StoredItem) -> dict[str, Any]:
    return {
        "namespace": tuple(item.namespace),
        "key": item.key,
        "value": orjson.loads(item.value_json),
        "created_at": _EPOCH + timedelta(microseconds=item.created_us),
        "updated_at": _EPOCH + timedelta(microseconds=item.updated_us),
    }


def _check_size(found: Sequence[_Found]) -> None:
    if sum(one.stored.ByteSize() for one in found) > _MAX_FOUND_BYTES:
        raise InputTooLarge(f"the items of this search are over {_MAX_FOUND_BYTES:,} bytes; lower the limit")


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if count < 0:
            raise InvalidArgument(f"a store's {name} must be 0 or more, not {count}")
