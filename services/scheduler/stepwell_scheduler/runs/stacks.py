"""Finds the line of a project's code at which a run is stuck."""

import asyncio
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from stepwell_scheduler.engine.active_run import ActiveRun
from stepwell_scheduler.engine.instrument.queues import run_of
from stepwell_scheduler.engine.instrument.threads import works_for

_LIBRARIES = (sysconfig.get_path("stdlib"), "<")
_FRAMEWORKS = ("stepwell", "langgraph", "langchain")


def frames_of(thread: int | None) -> list[FrameType]:
    """Give a thread's frames, innermost first."""
    innermost = sys._current_frames().get(thread or 0)
    return [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []


def own_line(frames: Iterable[FrameType]) -> str | None:
    """Describe the first frame that is the project's, or else the first of any package that is no framework."""
    candidates = [one for one in frames if not one.f_globals.get("__name__", "").startswith(_FRAMEWORKS)]
    installed = [one for one in candidates if "-packages" in one.f_code.co_filename]
    own = [one for one in candidates if one not in installed and not one.f_code.co_filename.startswith(_LIBRARIES)]
    for frame in own or installed:
        return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"
    return None


def waiting_lines(active: ActiveRun) -> list[str]:
    """Say where each of a run's tasks and worker threads is."""
    tasks = [task for task in asyncio.all_tasks(active.bridge.graph_loop) if run_of(task) is active]
    stacks = [list(_awaiting(task.get_coro()))[::-1] for task in tasks]
    stacks += [stack for stack in map(frames_of, sys._current_frames()) if any(works_for(one, active) for one in stack)]
    return sorted(set(filter(None, map(own_line, stacks))))


def _awaiting(work: Any) -> Iterator[FrameType]:
    while frame := getattr(work, "cr_frame", None) or getattr(work, "gi_frame", None):
        yield frame
        work = getattr(work, "cr_await", None) or getattr(work, "gi_yieldfrom", None)
