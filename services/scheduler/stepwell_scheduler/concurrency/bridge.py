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

log = structlog.get_logger()
T = TypeVar("T")

_MAX_ABANDONED_THREADS = 500
_IDLE_TURN_SECONDS = 0.00003
_MAX_LULL_SECONDS = 0.025


class _Driving(threading.local):
    loop: object = "none"
    """The loop, or None, that was running in this thread when it began to drive a coroutine by hand."""


_driving = _Driving()


def step_blocking(work: Coroutine[Any, Any, Any], error: BaseException | None = None) -> Any:
    """Advance a coroutine with no event loop: its waits block this thread. Raises StopIteration at its end."""
    before, _driving.loop = _driving.loop, asyncio._get_running_loop()
    try:
        return work.send(None) if error is None else work.throw(error)
    finally:
        _driving.loop = before


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only `wait` and `Bridge.call`, in the caller's own thread and context."""
    try:
        step_blocking(work)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError(f"{work!r} waited for an event loop")


def is_blocking() -> bool:
    """Whether this coroutine is driven by hand, for a sync caller, and so must not await an event loop."""
    return _driving.loop is asyncio._get_running_loop()


def blocks_a_loop() -> bool:
    """Whether a wait here would hold up an event loop, whose other tasks may be what it waits for."""
    return _driving.loop is not None and is_blocking()


async def wait(future: Future[T]) -> T:
    if future.done() or is_blocking():
        return future.result()
    return await asyncio.wrap_future(future)


def shared_future() -> Future[Any]:
    """A future that none of its waiters can cancel for the others."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


class Bridge:
    def __init__(self, threads: int, tasks: Tasks) -> None:
        self.tasks = tasks
        self.service_loop = asyncio.get_running_loop()
        self.graph_loop = uvloop.new_event_loop()
        self._workers = ThreadPoolExecutor(threads, "graph-worker")
        self._resizing = threading.Lock()
        self.graph_loop.set_default_executor(self._workers)
        self.on_overrun: Callable[[], None] = lambda: None
        self._abandoned: set[Future[Any]] = set()
        self._lulled: list[asyncio.Future[None]] = []
        self._busy_at = -math.inf
        self._in_lull = False
        self._unstarted: deque[Coroutine[Any, Any, object]] = deque()
        self._open = True
        self.graph_thread = threading.Thread(target=self._run_graphs, name="graphs", daemon=True)
        self.graph_thread.start()
        tasks.spawn(self._watch_graphs())

    @property
    def is_busy(self) -> bool:
        """Whether the graph loop has lately had more work than it could do."""
        return time.perf_counter() - self._busy_at < 10 * _MAX_LULL_SECONDS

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
        """Start a task on the service loop. Those of one lull wake it once, or it would send each by itself."""
        self._unstarted.append(work)
        if not (self._in_lull and asyncio._get_running_loop() is self.graph_loop and not is_blocking()):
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
            self.service_loop.call_soon_threadsafe(self.on_overrun)

    def in_graphs(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Start work on the graph loop. Its context is empty, or LangGraph could take it for another run's subgraph."""
        return asyncio.wrap_future(contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self.graph_loop))

    async def lull(self) -> None:
        """On a busy graph loop, wait for it to run out of work, or for a moment, so that many runs' calls leave in
        one batch. The wait costs nothing, since the loop could not have taken up the reply."""
        if asyncio._get_running_loop() is self.graph_loop and not is_blocking():
            if not self._lulled:
                self.graph_loop.call_soon(self._check_lull, now := time.perf_counter(), now)
            self._lulled.append(turn := self.graph_loop.create_future())
            await turn

    def graphs_are_stalled(self, seconds: float) -> bool:
        """Blocks for up to that long."""
        answered = threading.Event()
        self.graph_loop.call_soon_threadsafe(answered.set)
        return not answered.wait(seconds)

    def close(self) -> None:
        self._open = False
        self.graph_loop.call_soon_threadsafe(self.graph_loop.stop)

    def _check_lull(self, since: float, last_turn: float) -> None:
        now = time.perf_counter()
        if now - last_turn > _IDLE_TURN_SECONDS and now - since < _MAX_LULL_SECONDS:
            self.graph_loop.call_soon(self._check_lull, since, now)
            return
        if now - since >= _MAX_LULL_SECONDS:
            self._busy_at = now
        for turn in self._lulled:
            if not turn.done():
                turn.set_result(None)
        self._lulled.clear()
        self._in_lull = True
        self.graph_loop.call_soon(self._end_lull)

    def _end_lull(self) -> None:
        self._in_lull = False
        self.service_loop.call_soon_threadsafe(self._start_tasks)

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
