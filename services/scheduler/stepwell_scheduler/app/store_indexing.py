"""Embeds the items that were stored before `store.index` was set, or under another model."""

import asyncio
import base64

import orjson

from stepwell._auth.principal import Principal, Role
from stepwell._wire.ids import check_tenant
from stepwell._wire.paging import bad_page_token
from stepwell.errors import EmbeddingFailed, InvalidArgument, PermissionDenied
from stepwell.v1 import item_pb2 as pb
from stepwell.v1.store_pb2 import ItemVectors, ListItemsRequest, StoredItem, WriteVectorsRequest
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.engine.store import in_calls
from stepwell_scheduler.engine.store_index import Meter, StoreIndex
from stepwell_scheduler.engine.store_writes import own_fields
from stepwell_scheduler.peers import Peers

_PAGE_SIZE = 64


class ItemIndexer:
    """Indexes a tenant's items a page at a time. Each row notes its own index, so there is no progress to keep."""

    def __init__(self, peers: Peers, graphs: Graphs) -> None:
        self._state = peers.store
        self._graphs = graphs

    async def index(self, request: pb.IndexItemsRequest, caller: Principal) -> pb.IndexItemsResponse:
        if (tenant := check_tenant(request.tenant or caller.tenant)) != caller.tenant and not caller.has(Role.OPERATOR):
            raise PermissionDenied("only an operator can index another tenant's items; leave the tenant out")
        try:
            after = base64.b64decode(request.page_token, validate=True)
        except ValueError:
            raise bad_page_token(request.page_token) from None
        store = self._graphs.store(tenant, caller.user if tenant == caller.tenant else "")
        if not (index := store.index):
            raise InvalidArgument("store.index is not set, so there is nothing to index by; add it to the config")
        page = await self._state.ListItems(
            ListItemsRequest(
                tenant=tenant,
                page_size=_PAGE_SIZE,
                page_token=after,
                not_indexed_by=index.spec.id,
                with_total=not after,
            )
        )
        done = pb.IndexItemsResponse(total=page.total, next_page_token=base64.b64encode(page.next_page_token).decode())
        try:
            embedded = await _embed(list(page.items), index, store.meter)
        except (EmbeddingFailed, InvalidArgument):
            # If the model answers this, the fault is an item's, which must not hold the others back.
            await index.embed_query("ready", store.meter)
            embedded = []
            for item in page.items:
                try:
                    embedded += await _embed([item], index, store.meter)
                except (EmbeddingFailed, InvalidArgument) as error:
                    done.failures.add(namespace=item.namespace, key=item.key, error=str(error))
        for some in in_calls(embedded):
            done.indexed += (await self._state.WriteVectors(WriteVectorsRequest(index=index.spec, items=some))).written
        return done


async def _embed(items: list[StoredItem], index: StoreIndex, meter: Meter) -> list[ItemVectors]:
    texts = await asyncio.to_thread(
        lambda: [index.texts_of(orjson.loads(one.value_json), own_fields(one)) for one in items]
    )
    return [
        ItemVectors(id=item.id, updated_us=item.updated_us, vectors=vectors)
        for item, vectors in zip(items, await index.embed_items(texts, meter), strict=True)
    ]
