"""What a run tells the journal while its graph goes on."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine, Iterable
from concurrent.futures import Future
from typing import Any

from stepwell.errors import LeaseLost
from stepwell.v1.journal_pb2 import BeginCallRequest
from stepwell_scheduler.concurrency.blocking import shared_future, wait
from stepwell_scheduler.policies.journal.gateway import Gateway
from stepwell_scheduler.storage.committer import Committer

_Report = Coroutine[Any, Any, None]

_READ_SECONDS = 1.0
"""How long anything waits for a read to be recorded. If it never is, the read simply runs again."""


class Reports:
    """Sends one claim's outcomes to the journal, and knows which are on their way. Thread-safe.

    A read's outcome is of use only to a task that starts again. So it stays here, and is dropped when its task ends,
    unless a commit, a write or a child run comes first.
    """

    def __init__(self, committer: Committer, gateway: Gateway) -> None:
        self.read_ids: set[str] = set()
        """The reads of this superstep that began without the journal, and that it may have heard of since."""
        self._committer = committer
        self._gateway = gateway
        self._lock = threading.Lock()
        self._under_way: dict[Future[None], tuple[str | None, str]] = {}
        """Each with its task and its call's id."""
        self._reads: dict[str, list[BeginCallRequest]] = {}

    def send(self, task_id: str | None, call_id: str, report: _Report, *, is_read: bool = False) -> Future[None]:
        """The report goes on through an outage, but the future does not wait for it for ever."""
        ended = shared_future()
        self._under_way[ended] = task_id, call_id
        self._gateway.bridge.spawn(self._deliver(report, ended, _READ_SECONDS if is_read else self._gateway.timeout))
        return ended

    def keep_read(self, task_id: str, finished: BeginCallRequest) -> None:
        with self._lock:
            self._reads.setdefault(task_id, []).append(finished)

    def drop_reads(self, task_ids: Iterable[str] | None) -> None:
        """These tasks' writes have been staged, or with None, the root graph's next checkpoint."""
        with self._lock:
            if task_ids is None:
                self.read_ids.clear()
            for id in list(self._reads) if task_ids is None else task_ids:
                self._reads.pop(id, None)

    def send_reads(self, task_ids: Iterable[str] | None = None) -> None:
        with self._lock:
            for id in list(self._reads) if task_ids is None else task_ids:
                for read in self._reads.pop(id, ()):
                    self._committer.hold_for(self.send(id, read.call.id, self._record(read), is_read=True))

    async def flush(self, task_id: str | None, call_id: str = "") -> None:
        """Wait until the journal has every outcome of this task, on which its next call may rest, and of this call."""
        if self._reads and task_id:
            self.send_reads([task_id])
        # Another thread may be halfway through `send_reads`.
        with self._lock:
            under_way = self._under_way.copy()
        for ended, (task, call) in under_way.items():
            if task == task_id or call == call_id:
                await wait(ended)

    async def _record(self, read: BeginCallRequest) -> None:
        with contextlib.suppress(LeaseLost):
            await self._gateway.peers.journal.BeginCall(read)

    async def _deliver(self, report: _Report, ended: Future[None], seconds: float) -> None:
        timer = asyncio.get_running_loop().call_later(seconds, self._end, ended)
        try:
            await report
        except Exception:
            self._end(ended)
            raise
        finally:
            timer.cancel()
        self._end(ended)

    def _end(self, ended: Future[None]) -> None:
        if self._under_way.pop(ended, None):
            ended.set_result(None)
