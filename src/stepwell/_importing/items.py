"""Reads a source's long-term store."""

from collections.abc import Iterator
from datetime import UTC, datetime

from stepwell._importing.databases import Database
from stepwell.v1.importing_pb2 import SourceItem

_ITEMS_A_PAGE = 100


class ItemReader:
    """Reads the store's table in the order of its key.

    The store's own methods would not do. On PostgreSQL its `get` is an UPDATE, which a read-only connection refuses,
    and its `search` pages by a time that many items share, and so can pass over some.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._expiry = "expires_at, ttl_minutes" if "expires_at" in database.columns("store") else "NULL, NULL"
        self.has_index = bool(database.columns("store_vectors"))
        self.expired = 0
        """How many of the items so far were left out, since their time to live had passed."""

    def count(self) -> int:
        return int(self._database.rows("SELECT count(*) FROM store")[0][0])

    def items(self) -> Iterator[SourceItem]:
        vectors = "SELECT 1 FROM store_vectors v WHERE v.prefix = store.prefix AND v.key = store.key"
        left_out = f"NOT EXISTS ({vectors})" if self.has_index else "NULL"
        query = (
            f"SELECT prefix, key, CAST(value AS TEXT), updated_at, {self._expiry}, {left_out} FROM store {{}} "
            f"ORDER BY prefix, key LIMIT {_ITEMS_A_PAGE}"
        )
        page = self._database.rows(query.format(""))
        while page:
            for prefix, key, value, updated, expires, minutes, unindexed in page:
                if expires and _as_time(expires) <= datetime.now(UTC):
                    self.expired += 1
                    continue
                item = SourceItem(namespace=prefix.split("."), key=key, value_json=value, unindexed=bool(unindexed))
                if expires:
                    item.expire_time.FromDatetime(_as_time(expires))
                    item.ttl_minutes = minutes or 0
                if updated:
                    item.update_time.FromDatetime(_as_time(updated))
                yield item
            page = self._database.rows(query.format("WHERE (prefix, key) > (?, ?)"), *page[-1][:2])


def _as_time(stored: datetime | str) -> datetime:
    """SQLite has a time as text, which is in UTC unless it says otherwise."""
    time = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
    return time if time.tzinfo else time.replace(tzinfo=UTC)
