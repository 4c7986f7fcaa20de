"""What a run tells the journal while its graph goes on."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine, Set
from concurrent.futures import Future
from typing import Any

from stepwell.errors import LeaseLost
from stepwell.v1.journal_pb2 import BeginCallRequest
from stepwell_scheduler.concurrency.blocking import shared_future, wait
from stepwell_scheduler.policies.journal.gateway import Gateway
from stepwell_scheduler.storage.committer import Committer

_Report = Coroutine[Any, Any, None]


class Reports:
    """Sends one claim's outcomes to the journal, and knows which are on their way. Thread-safe.

    A read's outcome is of use only to a task that starts again. So it stays here, and is dropped when its task ends,
    unless a commit, a write or a child run comes first. Those wait for it, since they may rest on it.
    """

    def __init__(self, committer: Committer, gateway: Gateway) -> None:
        self.read_ids: set[str] = set()
        """The reads of this superstep that began without the journal, and that it may have heard of since."""
        self._committer = committer
        self._gateway = gateway
        self._lock = threading.Lock()
        self._under_way: dict[Future[None], str | None] = {}
        """A read's comes with its task."""
        self._reads: dict[str, list[BeginCallRequest]] = {}

    def send(self, report: _Report, *, read_by: str | None = None) -> Future[None]:
        """The report goes on through an outage. The future does not wait for ever, nor for a read whose task ends."""
        ended = shared_future()
        self._under_way[ended] = read_by
        self._gateway.bridge.spawn(self._deliver(report, ended))
        return ended

    def keep_read(self, task_id: str, finished: BeginCallRequest) -> None:
        with self._lock:
            self._reads.setdefault(task_id, []).append(finished)

    def drop_reads(self, task_ids: Set[str] | None) -> None:
        """These tasks' writes have been staged, or with None, the root graph's next checkpoint."""
        with self._lock:
            if task_ids is None:
                self.read_ids.clear()
            for id in list(self._reads) if task_ids is None else task_ids:
                self._reads.pop(id, None)
            under_way = self._under_way.copy()
        for ended, task_id in under_way.items():
            if task_id and (task_ids is None or task_id in task_ids):
                self._end(ended)

    def send_reads(self) -> None:
        with self._lock:
            reads, self._reads = self._reads, {}
            for task_id, some in reads.items():
                for read in some:
                    self._committer.holds.add(self.send(self._record(read), read_by=task_id))

    async def flush(self) -> None:
        """Wait until the journal has every outcome so far. A call may rest on another task's, as in a `@task`."""
        self.send_reads()
        for ended in self._under_way.copy():
            await wait(ended)

    async def _record(self, read: BeginCallRequest) -> None:
        with contextlib.suppress(LeaseLost):
            await self._gateway.peers.journal.BeginCall(read)

    async def _deliver(self, report: _Report, ended: Future[None]) -> None:
        timer = asyncio.get_running_loop().call_later(self._gateway.timeout, self._end, ended)
        try:
            await report
        except Exception:
            self._end(ended)
            raise
        finally:
            timer.cancel()
        self._end(ended)

    def _end(self, ended: Future[None]) -> None:
        with contextlib.suppress(KeyError):
            del self._under_way[ended]
            ended.set_result(None)
