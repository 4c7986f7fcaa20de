"""Imports the items of a long-term store."""

import asyncio
import json

from stepwell._auth.principal import Principal
from stepwell._wire import user_json
from stepwell._wire.ids import check_tenant
from stepwell.errors import InvalidArgument
from stepwell.v1 import importing_pb2 as pb
from stepwell.v1.store_pb2 import ItemWrite, ReadItemRequest, RefreshItemsRequest, WriteItemsRequest
from stepwell_scheduler.engine.store_writes import to_ttl_us
from stepwell_scheduler.peers import Peers

_MAX_ITEMS = 500


class ItemImporter:
    """Puts a source's items in a tenant's store. As in the store itself, the later of two writes wins."""

    def __init__(self, peers: Peers) -> None:
        self._store = peers.store

    async def import_items(self, request: pb.ImportItemsRequest, caller: Principal) -> pb.ImportItemsResponse:
        tenant = check_tenant(request.tenant or caller.tenant)
        if len(request.items) > _MAX_ITEMS:
            raise InvalidArgument(f"the request has {len(request.items)} items; send {_MAX_ITEMS} at most")
        return pb.ImportItemsResponse(items=await asyncio.gather(*(self._try(tenant, one) for one in request.items)))

    async def _try(self, tenant: str, item: pb.SourceItem) -> pb.ImportedItem:
        try:
            return pb.ImportedItem(outcome=await self._put(tenant, item))
        except InvalidArgument as error:
            return pb.ImportedItem(outcome=pb.IMPORT_OUTCOME_SKIPPED, error=str(error))

    async def _put(self, tenant: str, item: pb.SourceItem) -> pb.ImportOutcome.ValueType:
        if not isinstance(value := user_json.parse("its value", item.value_json), dict):
            raise InvalidArgument("its value is not a JSON object")
        found = await self._store.ReadItem(ReadItemRequest(tenant=tenant, namespace=item.namespace, key=item.key))
        if found.HasField("item"):
            if json.loads(found.item.value_json) == value:
                if until := item.expire_time.ToMicroseconds():
                    await self._store.RefreshItems(RefreshItemsRequest(ids=[found.item.id], until_us=until))
                return pb.IMPORT_OUTCOME_UNCHANGED
            if found.item.updated_us >= item.update_time.ToMicroseconds():
                return pb.IMPORT_OUTCOME_MOVED_ON
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        write = ItemWrite(namespace=item.namespace, key=item.key, value_json=text)
        write.ttl_us, write.expires_us = to_ttl_us(item.ttl_minutes or None), item.expire_time.ToMicroseconds()
        write.fields_json = "[]" if item.unindexed else ""
        await self._store.WriteItems(WriteItemsRequest(tenant=tenant, writes=[write]))
        return pb.IMPORT_OUTCOME_UPDATED if found.HasField("item") else pb.IMPORT_OUTCOME_IMPORTED
