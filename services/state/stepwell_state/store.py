"""The long-term store: each tenant's items, kept in the order of their paths.

A namespace is encoded as its labels, each ended by a NUL, and an item's path is its namespace, one more NUL, and its
key. Paths then sort as tuples do, and all that lies below a namespace is one range of them.
"""

from collections.abc import Sequence

from stepwell._auth.principal import Principal
from stepwell._redis.database import Database, escape
from stepwell._wire import user_json
from stepwell.errors import InputTooLarge, InvalidArgument
from stepwell.v1 import store_pb2 as pb
from stepwell_state.keys import Key, tenant_tag

_MAX_PATH_BYTES = 4096
_PAGE_SIZE = 500
_PAGE_BYTES = 2 * 2**20
_END = b"\xff"
"""Sorts after any text, since UTF-8 never holds it."""


class StoreServicer:
    """Serves StoreService, which backs LangGraph's long-term store."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def ReadItem(self, request: pb.ReadItemRequest, caller: Principal) -> pb.ReadItemResponse:
        path = _path(_encode_namespace(request.namespace), request.key)
        record = await self._database.command("HGET", self._key(Key.STORE_ITEMS, request.tenant), path)
        return pb.ReadItemResponse(item=_item(path, record) if record else None)

    async def WriteItems(self, request: pb.WriteItemsRequest, caller: Principal) -> pb.WriteItemsResponse:
        writes = [_checked(write) for write in request.writes]
        await self._database.script(
            "store_write", tenant_tag(request.tenant), tenant=escape(request.tenant), writes=writes
        )
        return pb.WriteItemsResponse()

    async def ListItems(self, request: pb.ListItemsRequest, caller: Principal) -> pb.ListItemsResponse:
        prefix = _encode_namespace(request.prefix)
        more, page = await self._database.script(
            "store_list",
            tenant_tag(request.tenant),
            tenant=escape(request.tenant),
            skip=request.skip,
            count=min(request.page_size or _PAGE_SIZE, _PAGE_SIZE),
            size=_PAGE_BYTES,
            low=b"(" + max(prefix, request.page_token),
            high=b"(" + prefix + _END,
        )
        return pb.ListItemsResponse(
            items=[_item(path, record) for path, record in page], next_page_token=page[-1][0] if more else b""
        )

    async def ListNamespaces(self, request: pb.ListNamespacesRequest, caller: Principal) -> pb.ListNamespacesResponse:
        prefix = _encode_namespace(request.prefix)
        start = b"[" + prefix
        if request.HasField("after"):
            start = b"(" + _encode_namespace(request.after.labels) + (_END if request.skip_children else b"")
        key = self._key(Key.STORE_NAMESPACES, request.tenant)
        page = await self._database.command("ZRANGE", key, start, b"(" + prefix + _END, "BYLEX", "LIMIT", 0, _PAGE_SIZE)
        return pb.ListNamespacesResponse(
            namespaces=[pb.StoreNamespace(labels=encoded.decode().split("\0")[:-1]) for encoded in page],
            more=len(page) == _PAGE_SIZE,
        )

    def _key(self, key: Key, tenant: str) -> str:
        return self._database.key(tenant_tag(tenant), key, escape(tenant))


def _encode_namespace(labels: Sequence[str]) -> bytes:
    if any(not label or "\0" in label for label in labels):
        raise InvalidArgument(f"the namespace {tuple(labels)!r:.200} has a label that is empty or holds a NUL")
    return "".join(label + "\0" for label in labels).encode()


def _path(namespace: bytes, key: str) -> bytes:
    return namespace + b"\0" + key.encode()


def _checked(write: pb.ItemWrite) -> dict[str, bytes | str]:
    namespace = _encode_namespace(write.namespace)
    path = _path(namespace, write.key)
    if not write.HasField("value_json"):
        return {"namespace": namespace, "path": path}
    if not namespace:
        raise InvalidArgument("a store item's namespace needs at least one label")
    if len(path) > _MAX_PATH_BYTES:
        raise InputTooLarge(f"a store item's namespace and key are over the limit of {_MAX_PATH_BYTES:,} bytes")
    return {"namespace": namespace, "path": path, "value": user_json.check_size("a store value", write.value_json)}


def _item(path: bytes, record: bytes) -> pb.StoredItem:
    namespace, _, key = path.decode().partition("\0\0")
    created, updated, value = record.split(b" ", 2)
    return pb.StoredItem(
        namespace=namespace.split("\0"),
        key=key,
        value_json=value.decode(),
        created_us=int(created),
        updated_us=int(updated),
    )
