"""A number of slots, for steps on any thread or loop."""

import threading
import time
from concurrent.futures import Future

from stepwell_scheduler.cluster.fair_queue import FairQueue


class Gate:
    def __init__(self, slots: int, ageing: float) -> None:
        self.free = slots
        self.waiting = 0
        self._line: FairQueue[Future[None]] = FairQueue(ageing)
        self._lock = threading.Lock()

    def enter(self, tenant: str, user: str, priority: int) -> Future[None] | None:
        """Take a slot, or join the line for one. Whoever stops waiting calls `give_up`."""
        with self._lock:
            if self.free:
                self.free -= 1
                return None
            turn: Future[None] = Future()
            self._line.push(turn, tenant, user, priority, time.monotonic())
            self.waiting += 1
            return turn

    def give_up(self, turn: Future[None]) -> None:
        if turn.cancel():
            with self._lock:
                self.waiting -= 1
        else:
            self.leave()

    def leave(self) -> None:
        with self._lock:
            while (turn := self._line.pop(time.monotonic())) and not turn.set_running_or_notify_cancel():
                pass
            self.free += turn is None
            self.waiting -= turn is not None
        if turn:
            turn.set_result(None)
