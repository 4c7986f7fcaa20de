"""Reads and deletes the stored traces: records by run, and their content by session."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, delete, select

from stepwell._archive.keys import SessionName
from stepwell._sql.columns import batches
from stepwell._sql.database import SqlDatabase
from stepwell._wire import blobs
from stepwell.v1.feed_pb2 import TraceRecord
from stepwell_observer.packs import has_expired, unpack
from stepwell_observer.tables import CONTENT, RECORDS


class RunRecords:
    """Reads one run's records for one request. It lists their packs, and loads only those that are asked for."""

    def __init__(self, database: SqlDatabase, session: SessionName, run_id: str) -> None:
        self._database = database
        self._of_run = RECORDS.c.session_key == session.key, RECORDS.c.run_id == run_id
        self._packs: dict[int, tuple[bytes, int]] = {}
        """For each position, the cursor and the first position of the pack that holds its record."""

    async def has(self, position: int) -> bool:
        first, count = RECORDS.c.first_position, RECORDS.c.record_count
        query = select(first).where(*self._of_run, first <= position, first + count > position).limit(1)
        return bool(await self._database.fetch(query))

    async def list_positions(self) -> list[int]:
        query = select(RECORDS.c.feed_cursor, RECORDS.c.first_position, RECORDS.c.record_count).where(*self._of_run)
        # In this order, a later record takes the place of an earlier one.
        for cursor, first, count in await self._database.fetch(query.order_by(RECORDS.c.feed_cursor)):
            self._packs |= dict.fromkeys(range(first, first + count), (cursor, first))
        return sorted(self._packs)

    async def read(self, positions: Sequence[int]) -> dict[int, TraceRecord]:
        """Read some of the records that were listed. One that has been deleted since is left out."""
        firsts = {self._packs[position][1] for position in positions}
        query = select(RECORDS.c.feed_cursor, RECORDS.c.first_position, RECORDS.c.pack)
        rows = await self._database.fetch(query.where(*self._of_run, RECORDS.c.first_position.in_(firsts)))
        found = {
            position: record
            for cursor, first, pack in rows
            for position, record in enumerate(unpack(pack), first)
            if self._packs.get(position) == (cursor, first)
        }
        return {position: TraceRecord.FromString(found[position]) for position in positions if position in found}


class SessionContent:
    """Reads one session's blobs for one request. It lists a bucket's refs once, and loads each pack once at most."""

    def __init__(self, database: SqlDatabase, session: SessionName) -> None:
        self._database = database
        self._session_key = session.key
        self._pack_ids: dict[int, dict[bytes, bytes]] = {}
        """By bucket and ref, the pack that holds a blob."""
        self._loaded: dict[bytes, bytes] = {}

    async def read(self, bucket: int, refs: list[bytes]) -> dict[bytes, bytes]:
        if has_expired(bucket):
            return {}
        in_bucket = CONTENT.c.session_key == self._session_key, CONTENT.c.bucket == bucket
        if bucket not in self._pack_ids:
            rows = await self._database.fetch(select(CONTENT.c.id, CONTENT.c.refs).where(*in_bucket))
            self._pack_ids[bucket] = {ref: id for id, joined in rows for ref in blobs.split_refs(joined)}
        pack_ids = self._pack_ids[bucket]
        for ids in batches({pack_ids[ref] for ref in refs if ref in pack_ids and ref not in self._loaded}):
            query = select(CONTENT.c.refs, CONTENT.c.pack).where(*in_bucket, CONTENT.c.id.in_(ids))
            for joined, pack in await self._database.fetch(query):
                self._loaded.update(zip(blobs.split_refs(joined), unpack(pack), strict=True))
        return {ref: self._loaded[ref] for ref in refs if ref in self._loaded}


def delete_traces(connection: Connection, sessions: Iterable[SessionName]) -> None:
    for keys in batches(session.key for session in sessions):
        for table in (RECORDS, CONTENT):
            connection.execute(delete(table).where(table.c.session_key.in_(keys)))
