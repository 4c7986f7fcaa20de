"""The scheduler's two event loops, and the ways between them and worker threads.

gRPC lives on the service loop, and users' graphs on the graph loop. A node that blocks its loop, or calls a tool
synchronously from it, therefore stalls no commit, journal entry or client.
"""

import asyncio
import contextlib
import contextvars
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import structlog
import uvloop

from stepwell._concurrency.tasks import Tasks
from stepwell._serving.lag import watch_lag
from stepwell_scheduler.concurrency.blocking import is_blocking, shared_future, wait

log = structlog.get_logger()
T = TypeVar("T")

_MAX_ABANDONED_THREADS = 500
_IDLE_TURN_SECONDS = 0.00003
_MAX_BATCHING_SECONDS = 0.025


class Bridge:
    """Owns the graph loop and the worker threads, and moves work between them and the service loop.

    `on_overrun` is called when so many threads have been abandoned that only a new process can help.
    """

    def __init__(self, threads: int, tasks: Tasks, on_overrun: Callable[[], None] = lambda: None) -> None:
        self.tasks = tasks
        self.service_loop = asyncio.get_running_loop()
        self.graph_loop = uvloop.new_event_loop()
        self._workers = ThreadPoolExecutor(threads, "graph-worker")
        self._resizing = threading.Lock()
        self.graph_loop.set_default_executor(self._workers)
        self._on_overrun = on_overrun
        self._abandoned: set[Future[Any]] = set()
        self._batch: list[asyncio.Future[None]] = []
        self._busy_at = -math.inf
        self._in_batch = False
        self._unstarted: deque[Coroutine[Any, Any, object]] = deque()
        self._open = True
        self.graph_thread = threading.Thread(target=self._run_graphs, name="graphs", daemon=True)
        self.graph_thread.start()
        tasks.spawn(self._watch_graphs())

    @property
    def is_busy(self) -> bool:
        """Whether the graph loop has lately had more work than it could do."""
        return time.perf_counter() - self._busy_at < 10 * _MAX_BATCHING_SECONDS

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work on the service loop, from anywhere."""
        if asyncio._get_running_loop() is self.service_loop:
            return await work
        return await wait(self.start(work))

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start work on the service loop. Cancelling the future cancels it."""
        return asyncio.run_coroutine_threadsafe(work, self.service_loop)

    def detach(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start work on the service loop that goes on even if whoever waits for it is cancelled."""
        outcome: Future[T] = shared_future()

        async def run() -> None:
            try:
                outcome.set_result(await work)
            except Exception as error:
                outcome.set_exception(error)

        self.spawn(run())
        return outcome

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Start a task on the service loop. Those of one batch wake it once, or it would send each by itself."""
        self._unstarted.append(work)
        if not (self._in_batch and asyncio._get_running_loop() is self.graph_loop and not is_blocking()):
            self.send_batch()

    def send_batch(self) -> None:
        """Start the tasks that have been spawned. A sync caller may need them while it holds the graph loop up."""
        self.service_loop.call_soon_threadsafe(self._start_tasks)

    def in_thread(self, function: Callable[..., T], *args: Any) -> Future[T]:
        """Start blocking work on a worker, in a copy of the caller's context."""
        return self._workers.submit(contextvars.copy_context().run, function, *args)

    @contextlib.contextmanager
    def spare_thread(self) -> Iterator[None]:
        """Make up for a worker that waits for other runs, which may need a worker to end."""
        with self._resizing:
            self._workers._max_workers += 1
        # The pool starts a thread only when it is given work, and some may be queued already.
        self._workers.submit(int)
        try:
            yield
        finally:
            with self._resizing:
                self._workers._max_workers -= 1

    def abandon(self, work: Future[Any]) -> None:
        """Note that nobody waits for a worker any more. Only a new process frees those that never end."""
        self._abandoned.add(work)
        work.add_done_callback(self._abandoned.discard)
        if len(self._abandoned) >= _MAX_ABANDONED_THREADS:
            log.error("too many calls have outlived their timeouts, so this scheduler drains and exits")
            self.service_loop.call_soon_threadsafe(self._on_overrun)

    def in_graphs(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Start work on the graph loop. Its context is empty, or LangGraph could take it for another run's subgraph."""
        return asyncio.wrap_future(contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self.graph_loop))

    async def wait_for_batch(self) -> None:
        """On a busy graph loop, wait for it to run out of work, or for a moment, so that many runs' calls leave in
        one batch. The wait costs nothing, since the loop could not have taken up the reply."""
        if asyncio._get_running_loop() is self.graph_loop and not is_blocking():
            if not self._batch:
                self.graph_loop.call_soon(self._check_idle, now := time.perf_counter(), now)
            self._batch.append(turn := self.graph_loop.create_future())
            await turn

    def graphs_are_stalled(self, seconds: float) -> bool:
        """Blocks for up to that long."""
        answered = threading.Event()
        self.graph_loop.call_soon_threadsafe(answered.set)
        return not answered.wait(seconds)

    def close(self) -> None:
        self._open = False
        self.graph_loop.call_soon_threadsafe(self.graph_loop.stop)

    def _check_idle(self, since: float, last_turn: float) -> None:
        now = time.perf_counter()
        if now - last_turn > _IDLE_TURN_SECONDS and now - since < _MAX_BATCHING_SECONDS:
            self.graph_loop.call_soon(self._check_idle, since, now)
            return
        if now - since >= _MAX_BATCHING_SECONDS:
            self._busy_at = now
        for turn in self._batch:
            if not turn.done():
                turn.set_result(None)
        self._batch.clear()
        self._in_batch = True
        self.graph_loop.call_soon(self._end_batch)

    def _end_batch(self) -> None:
        self._in_batch = False
        self.send_batch()

    def _start_tasks(self) -> None:
        while self._unstarted:
            self.tasks.spawn(self._unstarted.popleft())

    async def _watch_graphs(self) -> None:
        await self.in_graphs(watch_lag("graphs"))

    def _run_graphs(self) -> None:
        while self._open:
            # A node's sys.exit() fails its task and also leaves the loop, which other runs still need.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.graph_loop.run_forever()
