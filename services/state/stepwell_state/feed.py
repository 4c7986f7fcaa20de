"""FeedService."""

import asyncio
import random
import re
import time
from urllib.parse import unquote

from stepwell._auth.principal import Principal
from stepwell._concurrency.tasks import wait_for
from stepwell._redis.database import Database, as_dict
from stepwell._wire.ids import PARTITIONS, check_id
from stepwell.errors import InvalidArgument
from stepwell.v1 import feed_pb2 as pb
from stepwell_state import records

_LEASE_MS = 5000
_PARTITION_BYTES = 128 * 2**10
_RESPONSE_BYTES = 8 * 2**20
# A reader that waits polls the feed while there is activity. To wake it would cost every commit a message.
_POLLS, _POLL_SECONDS = 5, 0.2


class FeedServicer:
    """Serves FeedService, which leases each partition's trace records to one observer at a time."""

    def __init__(self, database: Database, closing: asyncio.Event) -> None:
        self._database = database
        self._closing = closing

    async def ReadFeed(self, request: pb.ReadFeedRequest, caller: Principal) -> pb.ReadFeedResponse:
        reader = check_id("reader", request.reader, required=True)
        keep_from = {partition: _next_id(cursor) for partition, cursor in request.acknowledged.items()}
        asked = time.monotonic()
        response = await self._read(reader, keep_from)
        if not response.entries and not self._closing.is_set():
            await self._database.activity.rest(asked, asked + request.idle_wait_ms / 1000)
        for _ in range(_POLLS - 1):
            is_late = request.idle_wait_ms and time.monotonic() + _POLL_SECONDS >= asked + request.idle_wait_ms / 1000
            if response.entries or is_late or await wait_for(self._closing, _POLL_SECONDS):
                break
            response = await self._read(reader, {})
        return response

    async def _read(self, reader: str, keep_from: dict[int, str]) -> pb.ReadFeedResponse:
        each = {partition: keep_from.get(partition, False) for partition in range(PARTITIONS)}
        replies = await self._database.script_across(
            "read_feed", each, reader=reader, lease_ms=_LEASE_MS, size=_PARTITION_BYTES, quiet=True
        )
        pages = [(partition, reply) for partition, reply in replies.items() if reply]
        # When not all fit, it must not always be the same partitions that wait.
        random.shuffle(pages)
        response, size = pb.ReadFeedResponse(), 0
        for partition, (cursor, entries) in pages:
            response.cursors[partition] = cursor.decode()
            for id, fields in entries:
                _fill(response.entries.add(cursor=id, partition=partition), as_dict(fields))
                size += len(fields[1])
            if size >= _RESPONSE_BYTES:
                break
        return response


def _fill(entry: pb.FeedEntry, fields: dict[bytes, bytes]) -> None:
    if ended := fields.get(b"ended"):
        entry.ended.CopyFrom(records.to_run(ended, with_phases=True))
        entry.session.tenant, entry.session.session_id = records.tenant_of(ended), entry.ended.run.session_id
    elif deleted := fields.get(b"deleted"):
        entry.session.tenant, entry.session.session_id, entry.deleted_run_id = map(unquote, records.unpack(deleted))
        entry.collects_content = not entry.deleted_run_id
    else:
        entry.MergeFromString(fields[b"entry"])
        entry.position = int(fields.get(b"position", 0))
        entry.agent = fields.get(b"agent", b"").decode()
        entry.user_id = fields.get(b"user", b"").decode() or entry.user_id


def _next_id(cursor: str) -> str:
    if not (match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", cursor)):
        raise InvalidArgument(f"cursor {cursor[:80]!r} is not one that the feed gave")
    return f"{match[1]}-{int(match[2]) + 1}"
