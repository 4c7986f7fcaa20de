"""Sends all that a lease's holder writes to state, one atomic commit at a time.

The checkpoint writer, the event sink and the trace sink fill the same commit, so a watcher sees only what is stored.
"""

import asyncio
import contextlib
import operator
import threading
import time
import weakref
from collections import deque
from concurrent.futures import Future
from typing import Protocol

from stepwell.errors import InputTooLarge, StepwellError
from stepwell.v1.checkpoint_pb2 import Lease
from stepwell.v1.feed_pb2 import TraceBatch
from stepwell.v1.run_pb2 import RUN_REASON_ERROR
from stepwell.v1.run_state_pb2 import CommitRequest, CommitResponse, Release, Steer
from stepwell_scheduler import plain
from stepwell_scheduler.concurrency.blocking import is_blocking, shared_future
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.commit_holds import CommitHolds
from stepwell_scheduler.storage.releases import failure
from stepwell_scheduler.storage.token_path import TokenPath

_TICK_SECONDS = 0.025
_BUSY_SECONDS = 0.2
_SLOW_SECONDS = 2.0
_BLOB_BYTES = 4 * 2**20
_TOKEN_BYTES = 2**14
GATHER_SECONDS = 0.05
"""How long checkpoints and writes that nothing waits for are gathered, so that quick supersteps share a commit."""
MAX_AHEAD_SECONDS = 0.5
_MAX_AHEAD_CHECKPOINTS = 32
_NODE_OF = operator.itemgetter(1)


class CommitListener(Protocol):
    """Hears how each commit begins and ends, on the service loop."""

    def committing(self) -> None: ...

    def committed(self, request: CommitRequest, response: CommitResponse) -> None: ...

    def commit_failed(self, error: Exception) -> None: ...


class CommitTimer:
    """One timer for the delayed commits of all runs, which any thread can set without waking the service loop."""

    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self.tokens = TokenPath(bridge)
        self.due: dict[Committer, float] = {}
        self.busy_until = 0.0
        self._ticking = self._used = False

    def set(self, committer: "Committer", delay: float) -> None:
        due = time.monotonic() + delay
        self.due[committer] = min(due, self.due.get(committer, due))
        self._used = True
        if not self._ticking:
            self._ticking = True
            self.bridge.service_loop.call_soon_threadsafe(
                self.bridge.service_loop.call_later, _TICK_SECONDS, self._tick
            )

    def _tick(self) -> None:
        now = time.monotonic()
        self._ticking = False
        # On a busy loop the checkpoint that this would ride with is late too, and more commits would make it later.
        busy = self.bridge.is_busy or now < self.busy_until
        for committer, due in self.due.copy().items():
            if due <= now - (_BUSY_SECONDS if busy else 0):
                committer.flush()
        # It ticks on while it is in use, since to start it again would cost the graph's thread a wake-up.
        used, self._used = self._used, False
        if (self.due or used) and not self._ticking:
            self._ticking = True
            self.bridge.service_loop.call_later(_TICK_SECONDS, self._tick)


class Committer:
    """Gathers one lease's next commit, and sends it once the one before has landed.

    Any thread may add to `draft`, `trace` and `replies` inside `with committer:`. After the release, additions go
    nowhere.
    """

    def __init__(
        self,
        lease: Lease,
        peers: Peers,
        timer: CommitTimer,
        unsent: deque[tuple[bytes, bytes]],
        listener: CommitListener | None = None,
    ) -> None:
        self.lease = lease
        self.draft = CommitRequest()
        self.trace = TraceBatch()
        self.replies: dict[str, list[bytes]] = {}
        """The model replies for the next commit, by task."""
        self.closed = False
        self.additions = 0
        """How often something has been added, which shows that the run makes progress."""
        self.last_response = CommitResponse()
        self.steers: list[Steer] = []
        """The steers that the claim and the commits' replies have told of, oldest first."""
        # Weak, since the listener owns this, and a cycle would keep an ended run's conversation in memory.
        self._listener = weakref.ref(listener) if listener else lambda: None
        self.peers = peers
        self.token_path = timer.tokens
        self._timer = timer
        self._unsent = unsent
        self._lock = threading.Lock()
        self._number = 0
        self._sent_at = 0.0
        self._dirty = self._wanted = self._sending = False
        self._drafted = shared_future()
        self._sent = shared_future()
        self._sent.set_result(None)
        self._replies_sent = self._news = self._sent
        self.caught_up = self._sent
        """Done once state has replied to the commit that followed the last slow superstep."""
        self.holds = CommitHolds()
        self._ahead: deque[tuple[Future[None], float]] = deque()
        """For each checkpoint that the graph has gone on from, the commit that holds it, and when it was staged."""

    def __enter__(self) -> CommitRequest:
        self._lock.acquire()
        if self.closed:
            return CommitRequest()
        self._dirty = True
        self.additions += 1
        return self.draft

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def is_slow(self) -> bool:
        """Whether a commit has been on its way for long, as in an outage."""
        return self._sending and time.monotonic() > self._sent_at + _SLOW_SECONDS

    @property
    def draft_landed(self) -> Future[None]:
        """The future of the commit that the draft will be. It holds only inside `with committer:`."""
        return self._drafted

    def note_busy_loop(self) -> None:
        """A superstep had to share the graph loop with much other work, so all runs' commits gather for longer."""
        self._timer.busy_until = time.monotonic() + _BUSY_SECONDS

    def run_ahead(self) -> bool:
        """Say whether the graph may go on from the checkpoint that it has just staged, before that has landed.

        It may not get far, or it would run away from an outage or a lost lease, or outgrow what one commit can hold.
        Nor may it pass a steer that state is known to have.
        """
        now, ahead = time.monotonic(), self._ahead
        with self._lock:
            while ahead and ahead[0][0].done():
                ahead.popleft()
            ahead.append((self._drafted if self._dirty else self._sent, now))
            is_near = len(ahead) <= _MAX_AHEAD_CHECKPOINTS and now < ahead[0][1] + MAX_AHEAD_SECONDS
        is_small = sum(map(len, map(_NODE_OF, self._unsent.copy()))) < _BLOB_BYTES
        return is_near and is_small and self._news.done() and not self.closed

    def flush(self) -> Future[None]:
        """Send the draft. The future is done once all that was added so far has landed."""
        with self._lock:
            self._timer.due.pop(self, None)
            if not self._dirty:
                return self._sent
            self._wanted = True
            idle, self._sending, landed = not self._sending, True, self._drafted
        if idle:
            self._timer.bridge.spawn(self._send())
        elif is_blocking():
            self._timer.bridge.send_batch()
        return landed

    def ask_for_news(self) -> None:
        """Commit even if nothing has been added, for what the reply tells."""
        with self._lock:
            self._dirty |= not self.closed
        self._news = self.flush()

    def flush_within(self, seconds: float) -> None:
        if not self.closed:
            self._timer.set(self, seconds)

    def flush_checkpoints(self) -> Future[None]:
        """Flush only if the draft holds a checkpoint or a write, since events alone are not worth a round trip."""
        with self._lock:
            if not self.draft.checkpoints:
                return self._sent
        return self.flush()

    def flush_replies(self) -> Future[None]:
        """Flush only if the draft holds a model's reply. The future is done once every reply so far has landed."""
        with self._lock:
            if not self.replies:
                return self._replies_sent
        return self.flush()

    def release(self, release: Release) -> Future[None]:
        with self as draft:
            draft.release.CopyFrom(release)
            self.closed = True
        return self.flush()

    @property
    def is_sending(self) -> bool:
        return self._sending and not self.closed

    def take_events(self) -> CommitRequest | None:
        """Give the token path the next commit, if that holds only events and can go now. Or else, flush it."""
        with self._lock:
            request, holds_more = self.draft, self._unsent or self.replies or self.trace.records or self.holds
            is_light = request.events and len(request.ListFields()) == 1 and request.ByteSize() < _TOKEN_BYTES
            if is_light and not (holds_more or self._sending or self.closed):
                self._timer.due.pop(self, None)
                self.draft, self._sent, self._drafted = CommitRequest(), self._drafted, shared_future()
                self._dirty, self._sending = False, True
                request.number, self._sent_at = self._number + 1, time.monotonic()
                request.lease.CopyFrom(self.lease)
                return request
        self.flush()
        return None

    def settle_events(self, request: CommitRequest, first_sequence: int) -> None:
        """With no sequence the commit may or may not have landed, so it is sent again just as it is."""
        if not first_sequence:
            return self._timer.bridge.spawn(self._send(again=request))
        self._number += 1
        if listener := self._listener():
            listener.committed(request, CommitResponse(first_sequence=first_sequence))
        self._sent.set_result(None)
        with self._lock:
            self._sending = is_wanted = self._wanted
        return self._timer.bridge.spawn(self._send()) if is_wanted else None

    def abort(self) -> None:
        self._fail(ConnectionAbortedError("the scheduler is stopping"))

    async def _send(self, again: CommitRequest | None = None) -> None:
        while request := again or self._take():
            try:
                await (self._land(request) if again else self._commit(request))
                again = None
            except InputTooLarge as error:
                await self._give_up(error)
                return self._fail(error)
            except Exception as error:
                return self._fail(error)
            except asyncio.CancelledError:
                self.abort()
                raise
            # The reply may carry a stop, which must hold before the graph's thread wakes and starts another node.
            try:
                if listener := self._listener():
                    listener.committed(request, self.last_response)
            finally:
                self._sent.set_result(None)
        return None

    def _take(self) -> CommitRequest | None:
        with self._lock:
            if not self._wanted:
                self._sending = False
                return None
            request, self.draft = self.draft, CommitRequest()
            self._sent, self._drafted = self._drafted, shared_future()
            self._dirty = self._wanted = False
            if self.replies:
                request.replies.extend(reply for some in self.replies.values() for reply in some)
                self.replies, self._replies_sent = {}, self._sent
            if self.trace.records or (self.trace.blobs and self.closed):
                request.trace, request.traced_records = self.trace.SerializeToString(), len(self.trace.records)
                self.trace = TraceBatch(
                    content_bucket=self.trace.content_bucket, trace_id=self.trace.trace_id, span_id=self.trace.span_id
                )
        return request

    async def _commit(self, request: CommitRequest) -> None:
        """Blobs beyond a few megabytes go ahead in commits of their own, so that none holds Redis up for long."""
        if listener := self._listener():
            listener.committing()
        self._sent_at = time.monotonic()
        await self.holds.wait()
        size = 0
        for _ in range(len(self._unsent)):
            if size > _BLOB_BYTES:
                await self._land(CommitRequest(blobs=request.blobs))
                size = 0
                request.ClearField("blobs")
            ref, node = self._unsent.popleft()
            request.blobs.add(ref=ref, node=node)
            size += len(node)
        await self._land(request)

    async def _land(self, request: CommitRequest) -> None:
        request.number, self._sent_at = self._number + 1, time.monotonic()
        request.lease.CopyFrom(self.lease)
        if self.steers:
            request.last_steer = self.steers[-1].number
        self.last_response = await self.peers.runs.Commit(request)
        self.steers += self.last_response.steers
        self._number += 1

    async def _give_up(self, error: InputTooLarge) -> None:
        """Fail the run, since recovery would only make the same commit again."""
        release = failure(RUN_REASON_ERROR, plain.to_error(error, with_traceback=False))
        with contextlib.suppress(StepwellError):
            await self._land(CommitRequest(release=release))

    def _fail(self, error: Exception) -> None:
        with self._lock:
            self.closed, self._dirty = True, False
        if listener := self._listener():
            listener.commit_failed(error)
        self._sent.set_exception(error)
        self._drafted.set_exception(error)
