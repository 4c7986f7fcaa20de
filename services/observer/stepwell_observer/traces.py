"""The stored traces: records by run, and their content by session."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell._redis.database import Database, escape
from stepwell._wire.ids import partition_of
from stepwell.v1.feed_pb2 import TraceBatch, TraceRecord
from stepwell_observer.keys import Key


@dataclass(slots=True)
class TraceUpdate:
    """Gathers what one read of the feed holds for one session."""

    erased: bool = False
    """Whether to delete first what was stored for the session before."""
    buckets: dict[int, dict[bytes, bytes]] = field(default_factory=lambda: defaultdict(dict))
    runs: dict[str, dict[int, bytes]] = field(default_factory=dict)

    def add(self, run_id: str, position: int, batch: TraceBatch) -> None:
        self.buckets[batch.content_bucket].update((blob.ref, blob.node) for blob in batch.blobs)
        for record in batch.records if batch.content_bucket else ():
            record.content_bucket = batch.content_bucket
        records = self.runs.setdefault(escape(run_id), {})
        records.update(enumerate(map(TraceRecord.SerializeToString, batch.records), position))


class SessionTraces:
    """Stores and reads the trace records and the content of one session."""

    def __init__(self, database: Database, tenant: str, session_id: str) -> None:
        self._database = database
        self._partition = partition_of(tenant, session_id)
        self._tenant = escape(tenant)
        self._session = escape(session_id)

    async def store(self, update: TraceUpdate) -> int:
        """Store an update, and return how many of its records were new."""
        buckets = {str(bucket): nodes for bucket, nodes in update.buckets.items()}
        return int(await self._script("store_records", erased=update.erased, buckets=buckets, runs=update.runs))

    async def forget(self) -> None:
        await self._script("forget_traces")

    async def has_record(self, run_id: str, position: int) -> bool:
        return bool(await self._database.command("HEXISTS", self._records_key(run_id), position))

    async def positions(self, run_id: str) -> list[int]:
        return sorted(map(int, await self._database.command("HKEYS", self._records_key(run_id))))

    async def read_records(self, run_id: str, positions: Sequence[int]) -> dict[int, TraceRecord]:
        found = await self._database.command("HMGET", self._records_key(run_id), *positions)
        return {position: TraceRecord.FromString(one) for position, one in zip(positions, found, strict=True) if one}

    async def read_blobs(self, bucket: int, refs: list[bytes]) -> dict[bytes, bytes]:
        key = self._database.key(self._partition, Key.BLOBS, self._tenant, self._session, str(bucket))
        found = await self._database.command("HMGET", key, *refs)
        return {ref: node for ref, node in zip(refs, found, strict=True) if node}

    def _records_key(self, run_id: str) -> str:
        return self._database.key(self._partition, Key.RECORDS, self._tenant, escape(run_id))

    async def _script(self, name: str, **args: object) -> Any:
        return await self._database.script(name, self._partition, tenant=self._tenant, session=self._session, **args)
