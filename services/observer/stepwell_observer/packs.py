"""Gathers trace records and their content into packs, since a row for each would cost several times the CPU."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgpack
import orjson
from sqlalchemy import Connection

from stepwell._sql.columns import add_rows
from stepwell._wire import blobs
from stepwell.v1.feed_pb2 import TraceRecord
from stepwell_observer.tables import CONTENT, RECORDS

_PACK_RECORDS = 500
_PACK_BYTES = 256 * 2**10


def has_expired(bucket: int) -> bool:
    return 0 < bucket <= time.time()


def unpack(pack: bytes) -> list[bytes]:
    items: list[bytes] = msgpack.unpackb(pack)
    return items


@dataclass(slots=True)
class _RecordPack:
    """Holds consecutive records of one run."""

    feed_cursor: bytes
    first_position: int
    stored_at: int
    records: list[bytes] = field(default_factory=list)

    def has_room_at(self, position: int) -> bool:
        return position == self.first_position + len(self.records) and len(self.records) < _PACK_RECORDS


class SessionPacker:
    """Gathers what one transaction adds to the traces of one session."""

    def __init__(self, session_key: bytes) -> None:
        self.record_count = 0
        self._session_key = session_key
        self._runs: dict[str, list[_RecordPack]] = defaultdict(list)
        self._buckets: dict[int, dict[bytes, bytes]] = defaultdict(dict)

    def add_blobs(self, bucket: int, nodes: Iterable[tuple[bytes, bytes]]) -> None:
        if not has_expired(bucket):
            self._buckets[bucket].update(nodes)

    def add_record(self, run_id: str, position: int, record: TraceRecord, feed_cursor: bytes, stored_at: int) -> None:
        packs = self._runs[run_id]
        if not (packs and packs[-1].has_room_at(position)):
            packs.append(_RecordPack(feed_cursor, position, stored_at))
        if record.content_bucket and record.HasField("decision"):
            record = self._without_comment(record)
        packs[-1].records.append(record.SerializeToString())
        packs[-1].stored_at = max(packs[-1].stored_at, stored_at)
        self.record_count += 1

    def record_rows(self) -> Iterator[dict[str, Any]]:
        for run_id, packs in self._runs.items():
            for pack in packs:
                yield {
                    "session_key": self._session_key,
                    "run_id": run_id,
                    "feed_cursor": pack.feed_cursor,
                    "first_position": pack.first_position,
                    "record_count": len(pack.records),
                    "stored_at": pack.stored_at,
                    "pack": msgpack.packb(pack.records),
                }

    def content_rows(self) -> Iterator[dict[str, Any]]:
        for bucket, nodes in self._buckets.items():
            for some in _cut(nodes):
                refs = b"".join(some)
                yield {
                    "session_key": self._session_key,
                    "bucket": bucket,
                    "id": hashlib.blake2b(refs, digest_size=16).digest(),
                    "refs": refs,
                    "pack": msgpack.packb(list(some.values())),
                }

    def _without_comment(self, record: TraceRecord) -> TraceRecord:
        """Move an approver's comment, which follows the colon of an approval, into content, so that it expires."""
        verdict, _, comment = record.decision.message.partition(": ")
        if record.decision.source != "approval" or not comment:
            return record
        node = blobs.make_node(b"j" + orjson.dumps(comment))
        bare = TraceRecord(decision=record.decision, content_bucket=record.content_bucket)
        bare.decision.message, bare.comment_ref = verdict, blobs.ref_of(node)
        self.add_blobs(record.content_bucket, [(bare.comment_ref, node)])
        return bare


def store_packs(connection: Connection, packers: Iterable[SessionPacker]) -> None:
    """Insert the packs. One that is stored already is left as it is."""
    packers = list(packers)
    add_rows(connection, CONTENT, [row for packer in packers for row in packer.content_rows()])
    add_rows(connection, RECORDS, [row for packer in packers for row in packer.record_rows()])


def _cut(nodes: dict[bytes, bytes]) -> Iterator[dict[bytes, bytes]]:
    """Cut blobs into packs that are small enough to load for the sake of one blob."""
    some, size = {}, 0
    for ref, node in nodes.items():
        some[ref] = node
        size += len(node)
        if size >= _PACK_BYTES:
            yield some
            some, size = {}, 0
    if some:
        yield some
