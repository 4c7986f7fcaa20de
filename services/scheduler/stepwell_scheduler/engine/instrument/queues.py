"""Notices a worker that one run started, and that other runs feed through its queue.

A task inherits the context of the run that starts it. Without this, that run would pay for the others' calls, and show
their text. A queue can also be a pool that runs share, so an item that its taker has put back is nobody's job.
"""

import asyncio
import contextlib
import functools
import inspect
import weakref
from collections.abc import Iterator
from typing import Any

from stepwell_scheduler.calls.call import SHARED_WORKER
from stepwell_scheduler.engine.active_run import ACTIVE_RUN, ActiveRun
from stepwell_scheduler.engine.instrument.tasks import context_of_new_task
from stepwell_scheduler.engine.loopback import ACTING_FOR

_FEEDERS = "_stepwell_feeders"
"""On a queue: by the id of each job in it, the run that put it there, or "" for a shared worker."""
_ORIGIN = "_stepwell_origin"
"""On a task that a run's task has made: a weak reference to its maker, and its own context."""
_DRIVES = "_stepwell_drives"
"""On the task that drives a run: its run."""
_TAKES_FROM = "_stepwell_takes_from"
"""On a task: the queues from which it has taken an item."""
_AWAITERS = ("asyncio", "anyio", "langgraph")

Task = asyncio.Task[Any]


def note_lineage() -> None:
    """From now on, each task of the running loop knows its maker, and this one knows its run."""
    setattr(asyncio.current_task(), _DRIVES, ACTIVE_RUN.get())
    if (loop := asyncio.get_running_loop()).get_task_factory() is None:
        loop.set_task_factory(_make_task)


def run_of(task: Task | None) -> ActiveRun | None:
    """Give the run that a task belongs to. Any thread may ask."""
    origin = getattr(task, _ORIGIN, None)
    active: ActiveRun | None = origin[1].get(ACTIVE_RUN) if origin else getattr(task, _DRIVES, None)
    return active


def _make_task(loop: asyncio.AbstractEventLoop, work: Any, context: Any = None, **options: Any) -> Task:
    context = context_of_new_task() if context is None else context
    task: Task = asyncio.Task(work, loop=loop, context=context, **options)
    if ACTIVE_RUN.get() and (maker := asyncio.current_task(loop)):
        setattr(task, _ORIGIN, (weakref.ref(maker), context))
    return task


def instrument_queues() -> None:
    """`put` and `get` end in the two methods that are wrapped."""
    put, get = inspect.unwrap(asyncio.Queue.put_nowait), inspect.unwrap(asyncio.Queue.get_nowait)

    @functools.wraps(put)
    def put_nowait(queue: asyncio.Queue[Any], item: Any) -> None:
        put(queue, item)
        if (active := ACTIVE_RUN.get()) and (
            SHARED_WORKER.get() or queue not in getattr(_current_task(), _TAKES_FROM, ())
        ):
            vars(queue).setdefault(_FEEDERS, {})[id(item)] = "" if SHARED_WORKER.get() else active.context.id

    @functools.wraps(get)
    def get_nowait(queue: asyncio.Queue[Any]) -> Any:
        item = get(queue)
        feeder = vars(queue).get(_FEEDERS, {}).pop(id(item), None)
        if (active := ACTIVE_RUN.get()) and (task := _current_task()):
            _note_taker(task, queue)
            if feeder not in (None, active.context.id):
                _release_worker(task)
        return item

    asyncio.Queue.put_nowait, asyncio.Queue.get_nowait = put_nowait, get_nowait  # type: ignore[method-assign, assignment]


def _current_task() -> Task | None:
    return asyncio.current_task() if asyncio._get_running_loop() else None


def _note_taker(task: Task, queue: asyncio.Queue[Any]) -> None:
    """`wait_for` runs a `get` in a task of its own, whose maker is then the one that has the item."""
    is_only_a_get = getattr(task.get_coro(), "cr_code", None) is asyncio.Queue.get.__code__
    if taker := _maker_of(task) if is_only_a_get else task:
        if not hasattr(taker, _TAKES_FROM):
            setattr(taker, _TAKES_FROM, weakref.WeakSet())
        getattr(taker, _TAKES_FROM).add(queue)


def _release_worker(task: Task) -> None:
    """Takes the task out of its run if it works in the background, and with it the tasks there that wait for it."""
    lineage = list(_lineage(task))
    if background := [index for index, one in enumerate(lineage) if _is_in_the_background(one)]:
        _leave_run()
        for one in lineage[1 : background[0] + 1]:
            with contextlib.suppress(RuntimeError):  # It shares the running task's context.
                getattr(one, _ORIGIN)[1].run(_leave_run)


def _leave_run() -> None:
    SHARED_WORKER.set(True)
    ACTING_FOR.set(None)


def _lineage(task: Task | None) -> Iterator[Task]:
    """Give the task and its makers, short of the one that drives the run."""
    while task and hasattr(task, _ORIGIN):
        yield task
        task = _maker_of(task)


def _maker_of(task: Task) -> Task | None:
    return origin[0]() if (origin := getattr(task, _ORIGIN, None)) else None


def _is_in_the_background(task: Task) -> bool:
    """Say whether it has outlived its maker, or nothing awaits it."""
    maker, callbacks = _maker_of(task), getattr(task, "_callbacks", None) or ()
    return maker is None or maker.done() or not any(_awaits(callback) for callback, _ in callbacks)


def _awaits(callback: Any) -> bool:
    function = getattr(callback, "func", callback)
    module = getattr(function, "__module__", None) or ""
    return isinstance(getattr(function, "__self__", None), asyncio.Task) or module.startswith(_AWAITERS)
