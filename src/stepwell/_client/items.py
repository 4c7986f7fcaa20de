"""The client's calls about the long-term store."""

import math
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_duration, to_json
from stepwell._client.results.items import IndexFailure, IndexProgress, Item
from stepwell.errors import InvalidArgument
from stepwell.v1 import item_pb2 as pb


class ItemMethods:
    """Gives the client its methods for the long-term store."""

    _connection: Connection

    async def put_item(
        self,
        namespace: Sequence[str],
        key: str,
        value: Mapping[str, Any],
        *,
        index: Sequence[str] | Literal[False] | None = None,
        lifetime: float | None = None,
    ) -> None:
        """Store an item, in place of any with this namespace and key.

        Args:
            namespace: Its labels, such as ["memories", "ann"].
            key: Its name in the namespace.
            value: JSON values, messages or pydantic models.
            index: The paths in the value to embed, or False for none. Defaults to `store.index.fields`.
            lifetime: Seconds from its last write or refresh until it expires, or `math.inf`. Defaults to `store.ttl`'s.
        """
        if lifetime is not None and not lifetime >= 1e-6:
            raise InvalidArgument(f"lifetime is {lifetime}; give a number of seconds above 0, or math.inf")
        request = pb.PutItemRequest(
            namespace=_texts("namespace", namespace),
            key=key,
            value_json=to_json("value", value),
            index=None if index is None else pb.IndexedFields(paths=_texts("index", index or ())),
            ttl=to_duration("lifetime", 0 if lifetime == math.inf else lifetime),
        )
        await self._connection.call(request, pb.PutItemResponse)

    async def get_item(self, namespace: Sequence[str], key: str, *, refresh_ttl: bool | None = None) -> Item | None:
        """Return an item, or None. `refresh_ttl` starts its lifetime again, and defaults to `store.ttl`'s setting."""
        request = pb.GetItemRequest(namespace=_texts("namespace", namespace), key=key, refresh_ttl=refresh_ttl)
        reply = await self._connection.call(request, pb.GetItemResponse)
        return decode(Item, reply.item) if reply.HasField("item") else None

    async def delete_item(self, namespace: Sequence[str], key: str) -> None:
        """Delete an item, if it exists."""
        request = pb.DeleteItemRequest(namespace=_texts("namespace", namespace), key=key)
        await self._connection.call(request, pb.DeleteItemResponse)

    async def search_items(
        self,
        prefix: Sequence[str] = (),
        *,
        query: str | None = None,
        filter: Mapping[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[Item]:
        """Return items of a namespace and of those below it: by similarity to `query`, or else by namespace and key.

        `filter` holds fields that a value must have, and may use $eq, $ne, $gt, $gte, $lt and $lte. A query needs
        `store.index`. `limit` is at most 1,000.
        """
        request = pb.SearchItemsRequest(
            namespace_prefix=_texts("prefix", prefix),
            query=query or "",
            filter_json=to_json("filter", filter or {}),
            limit=_count("limit", limit),
            offset=_count("offset", offset),
            refresh_ttl=refresh_ttl,
        )
        return [decode(Item, item) for item in (await self._connection.call(request, pb.SearchItemsResponse)).items]

    async def item_namespaces(
        self,
        prefix: Sequence[str] = (),
        *,
        suffix: Sequence[str] = (),
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[list[str]]:
        """Return the namespaces that hold an item, cut to `max_depth` labels. "*" matches any label."""
        request = pb.ListItemNamespacesRequest(
            prefix=_texts("prefix", prefix),
            suffix=_texts("suffix", suffix),
            max_depth=_count("max_depth", max_depth or 0),
            limit=_count("limit", limit),
            offset=_count("offset", offset),
        )
        reply = await self._connection.call(request, pb.ListItemNamespacesResponse)
        return [list(namespace.labels) for namespace in reply.namespaces]

    async def index_items(self, *, tenant: str | None = None) -> AsyncGenerator[IndexProgress, None]:
        """Embed the items that were stored without today's `store.index`, and yield the progress after each page.

        It works only while you iterate. What is done stays done, so a later call goes on from there. Only an operator
        can name another `tenant`.
        """
        total = indexed = 0
        async for page in self._connection.pages(pb.IndexItemsRequest(tenant=tenant or ""), pb.IndexItemsResponse):
            indexed += page.indexed
            total = max(total, page.total, indexed)
            yield IndexProgress(total, indexed, [decode(IndexFailure, one) for one in page.failures])


def _texts(field: str, given: object) -> list[str]:
    """A string is a sequence of strings too, and would be taken letter by letter."""
    if isinstance(given, str) or not isinstance(given, Sequence) or not all(isinstance(one, str) for one in given):
        raise InvalidArgument(f"{field} is {given!r:.80}; give a list of strings")
    return list(given)


def _count(field: str, number: int) -> int:
    if not 0 <= number < 2**31:
        raise InvalidArgument(f"{field} is {number}, which is out of range")
    return number
