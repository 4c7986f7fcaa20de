"""A copy of a family of sessions: its Redis keys as they were, in compressed pages of MessagePack.

Page 0 is the head. It has the names of the members, the string keys whole, and for each other key its type, its length,
its expiry and the pages that hold it. Any other page is a list of the fragments that `lua/lib/copying.lua` describes.
Keys that expire have pages of their own, which are deleted when their time has come.
"""

import functools
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack

from stepwell._archive.keys import SessionName

HEAD = 0

Fragment = list[Any]


class Page(NamedTuple):
    """Holds one row's worth of a copy."""

    number: int
    expires_ms: int | None
    data: bytes


class CopyMissing(Exception):
    """SQL lacks a page of a copy, or has a damaged one. A later copy may have replaced it since its marker was read."""


def pack(value: object) -> bytes:
    """Pack a value as a script would. Redis's msgpack has strings only, and they hold any bytes."""
    packed: bytes = msgpack.packb(value, use_bin_type=False)
    return packed


def _now_ms() -> float:
    return 1000 * time.time()


@dataclass(slots=True)
class _KeyLayout:
    """Says what one key is, and where it is in its copy."""

    kind: bytes
    expiry_ms: int
    length: int = 0
    pages: dict[int, list[bytes]] = field(default_factory=dict)
    """For each page that has part of it, the fields that are there. They are left out if one page has them all."""

    @property
    def has_expired(self) -> bool:
        return 0 < self.expiry_ms <= _now_ms()


class CopyWriter:
    """Lays the fragments of one family out in pages, as they come from Redis."""

    def __init__(self, members: list[bytes], version: int, records: dict[bytes, bytes], others: list[bytes]) -> None:
        self.members = members
        self.root = SessionName.parse(members[0])
        self.version = version
        self.records = records
        self.others = others
        self.unsaved: list[Page] = []
        self._layouts: dict[bytes, _KeyLayout] = {}
        self._count = self._size = 0

    @property
    def keys(self) -> list[bytes]:
        """The keys that exist."""
        return [*self.records, *self._layouts]

    def add(self, fragments: list[Fragment]) -> None:
        self._add_page([one for one in fragments if not one[2]])
        self._add_page([one for one in fragments if one[2]])

    def finish(self) -> None:
        layouts = {}
        for name, one in self._layouts.items():
            # A scan can give a field twice.
            length = one.length if one.kind == b"list" else len(set().union(*one.pages.values()))
            pages = one.pages if one.kind == b"hash" and len(one.pages) > 1 else dict.fromkeys(one.pages, ())
            layouts[name] = one.kind, one.expiry_ms, length, pages
        self.unsaved.append(Page(HEAD, None, pack([self.members, self._size, self.records, layouts])))

    def _add_page(self, fragments: list[Fragment]) -> None:
        if not fragments:
            return
        self._count += 1
        for name, kind, expiry_ms, _, values in fragments:
            layout = self._layouts.setdefault(name, _KeyLayout(kind, expiry_ms))
            layout.length += len(values)
            fields = () if kind == b"list" else values if kind == b"set" else values[::2]
            layout.pages.setdefault(self._count, []).extend(fields)
        expiry_ms = max(self._layouts[one[0]].expiry_ms for one in fragments)
        self.unsaved.append(Page(self._count, expiry_ms or None, data := pack(fragments)))
        self._size += len(data)


class PageContent:
    """Holds one page as it is stored, and decodes it when it is first read."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @functools.cached_property
    def by_key(self) -> dict[bytes, Any]:
        """A dict for each hash or sorted set, and a list for each other key."""
        found: dict[bytes, Any] = {}
        for name, kind, _, _, values in msgpack.unpackb(self.data, raw=True):
            if kind in (b"hash", b"zset"):
                found.setdefault(name, {}).update(zip(values[::2], values[1::2], strict=True))
            else:
                found.setdefault(name, []).extend(values)
        return found


PageReader = Callable[[list[int]], Awaitable[dict[int, PageContent]]]


class Copy:
    """Reads the keys of an archived family, by their names without the prefix. Each read can raise CopyMissing."""

    def __init__(self, version: int, head: bytes, read_pages: PageReader) -> None:
        self.version = version
        self.head_size = len(head)
        members, size, records, layouts = msgpack.unpackb(head, raw=True, strict_map_key=False)
        self.members: list[bytes] = members
        self.size: int = size
        """The bytes of its other pages."""
        self.records: dict[bytes, bytes] = records
        self._layouts = {name: _KeyLayout(*one) for name, one in layouts.items()}
        self._read_pages = read_pages
        self._pages_of_fields: dict[str, dict[bytes, int]] = {}

    def get(self, key: str) -> bytes | None:
        return self.records.get(key.encode())

    async def hash(self, key: str, fields: Iterable[bytes] | None = None) -> dict[bytes, bytes]:
        """Return a hash or a sorted set, or those of some fields of a hash that exist."""
        if fields is None:
            return {name: value for part in await self._parts(key) for name, value in part.items()}
        wanted, found = set(fields), dict[bytes, bytes]()
        where = self._where(key)
        for part in await self._parts(key, {where[one] for one in wanted if one in where} if where else None):
            found.update((name, part[name]) for name in part.keys() & wanted)
        return found

    async def items(self, key: str) -> list[bytes]:
        """Return a list or a set."""
        return [item for part in await self._parts(key) for item in part]

    def lasting(self) -> tuple[list[int], list[tuple[bytes, bytes, int, int]]]:
        """Return the pages that hold a key which has not expired, and each key with its type, length and expiry."""
        numbers = {number for one in self._layouts.values() if not one.has_expired for number in one.pages}
        # An expiry of 1 removes what is loaded of a key that this clock has seen expire, whatever Redis's clock says.
        others = [
            (name, one.kind, one.length, 1 if one.has_expired else one.expiry_ms) for name, one in self._layouts.items()
        ]
        return sorted(numbers), others

    async def pages(self, numbers: list[int]) -> list[PageContent]:
        found = await self._read_pages(numbers) if numbers else {}
        if len(found) < len(numbers):
            raise CopyMissing
        return [found[number] for number in numbers]

    async def _parts(self, key: str, only: set[int] | None = None) -> list[Any]:
        layout = self._layouts.get(name := key.encode())
        if layout is None or layout.has_expired:
            return []
        return [page.by_key[name] for page in await self.pages(sorted(layout.pages if only is None else only))]

    def _where(self, key: str) -> dict[bytes, int]:
        if key not in self._pages_of_fields:
            layout = self._layouts.get(key.encode())
            pages = layout.pages if layout else {}
            self._pages_of_fields[key] = {name: number for number, names in pages.items() for name in names}
        return self._pages_of_fields[key]
