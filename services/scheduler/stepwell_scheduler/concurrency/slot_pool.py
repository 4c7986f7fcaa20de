"""A number of slots, for steps on any thread or loop."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

from stepwell_scheduler.concurrency.fair_queue import FairQueue

SESSION_SHARE = 2
"""The slots that a session can count on while other sessions wait."""

_Place = tuple[str, str, int]
"""A step's tenant, user and priority."""


@dataclass(slots=True)
class _Backlog:
    """One session's waiting steps beyond its share."""

    since: float
    order: FairQueue[Future[None]]
    places: dict[Future[None], _Place] = field(default_factory=dict)


class SlotPool:
    """A pool of slots with a fair queue. Thread-safe.

    A step takes any free slot. When there is none, a step that names its session joins the queue only while that
    session is within its share. The rest wait in the session's backlog, and get the slots that nobody else wants.
    """

    def __init__(self, slots: int, ageing: float) -> None:
        self.free = slots
        self.waiting = 0
        self._ageing = ageing
        self._queue: FairQueue[Future[None]] = FairQueue(ageing)
        self._admitted: Counter[Hashable] = Counter()
        """For each session, its steps that hold a slot or are in the queue."""
        self._backlogs: OrderedDict[Hashable, _Backlog] = OrderedDict()
        """The least recently served comes first."""
        self._lock = threading.Lock()

    def enter(self, tenant: str, user: str, priority: int, session: Hashable = None) -> Future[None] | None:
        """Take a slot, or wait for one. Whoever stops waiting calls `give_up`."""
        with self._lock:
            if self.free:
                self.free -= 1
                self._admitted[session] += 1
                return None
            turn: Future[None] = Future()
            now = time.monotonic()
            self.waiting += 1
            if session is None or self._admitted[session] < SESSION_SHARE:
                self._admitted[session] += 1
                self._queue.push(turn, tenant, user, priority, now)
            else:
                backlog = self._backlogs.setdefault(session, _Backlog(now, FairQueue(self._ageing)))
                backlog.places[turn] = tenant, user, priority
                backlog.order.push(turn, tenant, user, priority, now)
            return turn

    def give_up(self, turn: Future[None], session: Hashable = None) -> None:
        if not turn.cancel():
            self.leave(session)
            return
        with self._lock:
            self.waiting -= 1
            if not ((backlog := self._backlogs.get(session)) and backlog.places.pop(turn, None)):
                self._release(session, time.monotonic())
            elif not backlog.places:
                del self._backlogs[session]

    def leave(self, session: Hashable = None) -> None:
        with self._lock:
            self._release(session, now := time.monotonic())
            turn = self._next_turn(now)
            self.free += turn is None
            self.waiting -= turn is not None
        if turn:
            turn.set_result(None)

    def _release(self, session: Hashable, now: float) -> None:
        self._admitted[session] -= 1
        if session in self._backlogs and self._admitted[session] < SESSION_SHARE:
            self._admit(session, now)
        if not self._admitted[session]:
            del self._admitted[session]

    def _next_turn(self, now: float) -> Future[None] | None:
        while self._queue or self._backlogs:
            for session, backlog in self._backlogs.items():
                # The steps that hold a session's share may be waiting for one in its backlog, so that must move too.
                if not self._queue or now - backlog.since >= self._ageing:
                    self._admit(session, now)
                break
            if (turn := self._queue.pop(now)) and turn.set_running_or_notify_cancel():
                return turn
        return None

    def _admit(self, session: Hashable, now: float) -> None:
        """Move the next step of a session's backlog into the queue."""
        backlog = self._backlogs.pop(session)
        while turn := backlog.order.pop(now):
            if place := backlog.places.pop(turn, None):
                self._admitted[session] += 1
                self._queue.push(turn, *place, now)
                break
        if backlog.places:
            backlog.since, self._backlogs[session] = now, backlog
