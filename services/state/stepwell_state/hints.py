"""Passes the hints that scripts publish on to this replica's subscribers, over one Redis connection for them all."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from urllib.parse import unquote

from stepwell._concurrency.tasks import Tasks
from stepwell._redis.database import Database
from stepwell.errors import Unavailable
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.cluster_pb2 import StopOrder, SubscribeResponse
from stepwell_state import records
from stepwell_state.keys import Key

_MAX_BACKLOG = 100_000
_ACTIVITY_SECONDS = 1.0
"""A replica tells of its activity this often at most, so that no commit costs a message."""


async def _send_hint(database: Database, *hint: str) -> None:
    await database.script("send_hint", "ring", hint=hint, quiet=True)


class _Mailbox:
    """Merges the hints that one subscriber has yet to take, and closes if it falls too far behind."""

    def __init__(self, holder: str, is_member: bool) -> None:
        self.holder = holder.encode()
        self.is_member = is_member
        self.open = True
        self._pending = SubscribeResponse()
        self._count = 0
        self._filled = asyncio.Event()

    def put(self, hint: SubscribeResponse) -> None:
        self._count += 1
        if self._count > _MAX_BACKLOG:
            self.close()
        else:
            self._pending.MergeFrom(hint)
            self._filled.set()

    def close(self) -> None:
        self.open = False
        self._filled.set()

    async def take(self) -> SubscribeResponse | None:
        await self._filled.wait()
        self._filled.clear()
        taken, self._pending, self._count = self._pending, SubscribeResponse(), 0
        return taken if self.open else None


class HintRelay:
    """Relays hints from Redis's channel to schedulers' streams.

    A stream ends whenever it may have missed a hint. Its subscriber then starts another, and reads all again.
    """

    def __init__(self, database: Database, tasks: Tasks) -> None:
        self._database = database
        self._tasks = tasks
        self._mailboxes: set[_Mailbox] = set()
        self.listening = asyncio.Event()

    async def stream(self, holder: str, is_member: bool) -> AsyncIterator[SubscribeResponse]:
        mailbox = _Mailbox(holder, is_member)
        self._mailboxes.add(mailbox)
        try:
            yield SubscribeResponse()
            while mailbox.open and (hints := await mailbox.take()) is not None:
                yield hints
        finally:
            self._mailboxes.remove(mailbox)
            if mailbox.open and is_member:
                self._tasks.spawn(self._report_hang_up(holder))

    async def report_activity(self) -> None:
        """Wake the loops of every replica and scheduler, once this replica has run a script."""
        await self._database.used.wait()
        self._database.used.clear()
        await _send_hint(self._database, "active")
        await asyncio.sleep(_ACTIVITY_SECONDS)

    async def relay(self) -> None:
        async for message in self._database.listen(Key.HINTS):
            if message is None:
                self._end_streams()
                self._database.activity.stir()
                self.listening.set()
                continue
            holder, hint = _decode(message)
            if hint.active:
                self._database.activity.stir()
            for mailbox in self._mailboxes:
                if holder in (None, mailbox.holder) and (mailbox.is_member or not (hint.active or hint.disconnected)):
                    mailbox.put(hint)

    async def end_streams_on(self, closing: asyncio.Event) -> None:
        await closing.wait()
        self._end_streams()
        # A reader of the feed may be resting.
        self._database.activity.stir()

    async def _report_hang_up(self, holder: str) -> None:
        with contextlib.suppress(Unavailable):
            await _send_hint(self._database, "disconnected", holder)

    def _end_streams(self) -> None:
        for mailbox in self._mailboxes:
            mailbox.close()


def _decode(message: bytes) -> tuple[bytes | None, SubscribeResponse]:
    """Return a hint, and the holder that it is for, unless it is for all."""
    match records.unpack(message):
        case [b"ticket", *ticket]:
            return None, SubscribeResponse(tickets=[records.to_ticket(ticket)])
        case [b"changed", holder, tenant, run_id]:
            return holder, SubscribeResponse(changed=[records.to_ref(tenant, run_id)])
        case [b"session", holder, name]:
            tenant, session_id = map(unquote, name.split(b" "))
            return holder, SubscribeResponse(changed_sessions=[SessionRef(tenant=tenant, session_id=session_id)])
        case [b"stop", holder, tenant, run_id, stop]:
            return holder, SubscribeResponse(stops=[StopOrder(run=records.to_ref(tenant, run_id), stop=stop)])
        case [b"ring"]:
            return None, SubscribeResponse(ring_changed=True)
        case [b"active"]:
            return None, SubscribeResponse(active=True)
        case [b"disconnected", holder]:
            return None, SubscribeResponse(disconnected=[holder])
        case _:
            # From a newer replica. No holder has an empty name.
            return b"", SubscribeResponse()
