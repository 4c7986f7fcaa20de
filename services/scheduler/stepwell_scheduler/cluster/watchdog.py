"""Notices code that blocks the graph loop, or that ends the process, and says whose it is.

Python cannot stop such code, and the graphs' clients are tied to their loop, so only a new process helps. The run at
fault fails, the others are handed back, and the scheduler stops.
"""

import asyncio
import faulthandler
import functools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

import structlog

from stepwell.v1.run_pb2 import RUN_REASON_ERROR, RunError
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.context.stop_signal import Stop
from stepwell_scheduler.engine import model_calls
from stepwell_scheduler.engine.active_run import ACTIVE_RUN, ActiveRun
from stepwell_scheduler.engine.instrument.queues import run_of
from stepwell_scheduler.runs.held_runs import HeldRuns
from stepwell_scheduler.runs.stacks import frames_of, own_line
from stepwell_scheduler.storage.releases import failure

log = structlog.get_logger()

_CHECK_SECONDS, _IDLE_CHECK_SECONDS = 0.5, 2.0
_WARNING_SECONDS = 5.0
_FROZEN_SECONDS = 60.0
"""Past the timeout, how long C code may keep every thread from running. Other schedulers have the runs by then."""
_DEBUGGERS = {"pydevd", "debugpy"}


class Watchdog:
    """Checks from a thread of its own that the graph loop still turns, and stops the scheduler if it does not."""

    def __init__(self, timeout: float, bridge: Bridge, held: HeldRuns, stop_scheduler: Callable[[], None]) -> None:
        self.has_fired = False
        self._timeout = timeout
        self._bridge = bridge
        self._held = held
        self._stop_scheduler = stop_scheduler
        self._closed = threading.Event()

    def start(self) -> None:
        if not faulthandler.is_enabled():
            faulthandler.enable(sys.__stderr__ or 2)
        os._exit = _logged(os._exit)  # type: ignore[assignment]
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        try:
            self._check_until_closed()
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _check_until_closed(self) -> None:
        answered, task, blocked, warned = threading.Event(), None, 0.0, False
        answered.set()
        pause = _CHECK_SECONDS
        while not self._closed.wait(pause) and not sys.modules.keys() & _DEBUGGERS:
            # This timer needs no GIL. It prints each thread's line, and ends the process.
            faulthandler.dump_traceback_later(self._timeout + _FROZEN_SECONDS, file=sys.__stderr__ or 2, exit=True)
            before, task = task, asyncio.current_task(self._bridge.graph_loop)
            pause = _IDLE_CHECK_SECONDS if answered.is_set() and not len(self._held) else _CHECK_SECONDS
            if answered.is_set():
                answered.clear()
                self._bridge.graph_loop.call_soon_threadsafe(answered.set)
                task, blocked, warned = None, 0.0, False
                continue
            # A loop that goes from task to task is only busy. Counting checks leaves out a time when all was frozen.
            blocked = blocked + _CHECK_SECONDS if task is before else 0.0
            frames, active = frames_of(self._bridge.graph_thread.ident), run_of(task)
            if blocked >= min(_WARNING_SECONDS, self._timeout / 2) and not warned:
                warned = True
                log.warning("blocking code holds up every graph on this scheduler", **_culprit(active, frames))
            if warned and (_waits_for_a_model(frames) or any(one.f_globals.get("__name__") == "pdb" for one in frames)):
                blocked = 0.0
            if blocked >= self._timeout:
                log.error("the graphs' event loop is blocked, so this scheduler stops", **_culprit(active, frames))
                self._bridge.service_loop.call_soon_threadsafe(self._evacuate, active, self._error(frames))
                break
            # They would keep the run and its conversation in memory until the loop is next held up.
            del frames, active

    def _error(self, frames: list[FrameType]) -> RunError:
        message = (
            f"{own_line(frames) or 'the graph'} blocked the event loop for {self._timeout:g} s, which is "
            "scheduler.block_timeout; await an async call there, use asyncio.to_thread, or make the node sync"
        )
        stack = "".join(traceback.format_stack(frames[0])) if frames else ""
        return RunError(type="BlockedEventLoop", message=message, traceback=stack)

    def _evacuate(self, culprit: ActiveRun | None, error: RunError) -> None:
        if culprit is not None:
            culprit.context.stop.set(Stop(failure(RUN_REASON_ERROR, error), 0))
        self.has_fired = True
        self._stop_scheduler()


def _waits_for_a_model(frames: list[FrameType]) -> bool:
    """Many async nodes call a model's `invoke`. That holds the others up, but it ends, by its timeout if need be."""
    return any(frame.f_globals is vars(model_calls) for frame in frames)


def _culprit(active: ActiveRun | None, frames: list[FrameType]) -> dict[str, str | None]:
    return ({"agent": active.context.agent.name, "run": active.context.id} if active else {}) | {"at": own_line(frames)}


def _logged(exit: Callable[[int], NoReturn]) -> Callable[[int], NoReturn]:
    process = os.getpid()

    @functools.wraps(exit)
    def logged_exit(status: int) -> NoReturn:
        if (active := ACTIVE_RUN.get()) and os.getpid() == process:
            log.error("a graph ends its scheduler's process", **_culprit(active, frames_of(threading.get_ident())))
        exit(status)

    return logged_exit
