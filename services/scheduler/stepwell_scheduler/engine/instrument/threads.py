"""Follows a run into the thread pools that its own code uses, so that their calls pass the chains too."""

import contextvars
import functools
import inspect
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import FrameType
from typing import Any

from stepwell_scheduler.calls.call import CURRENT_CALL, SHARED_WORKER
from stepwell_scheduler.calls.strands import STRAND, THREAD, Strand, new_strand
from stepwell_scheduler.calls.tries import RETRYABLES
from stepwell_scheduler.engine.active_run import ACTIVE_RUN, CARRIED_CONFIG, ActiveRun, current_config
from stepwell_scheduler.engine.loopback import ACTING_FOR

_CARRIED: tuple[contextvars.ContextVar[Any], ...] = (
    ACTIVE_RUN,
    CURRENT_CALL,
    SHARED_WORKER,
    ACTING_FOR,
    RETRYABLES,
    STRAND,
)


def instrument_threads() -> None:
    original = inspect.unwrap(ThreadPoolExecutor.submit)

    @functools.wraps(original)
    def submit(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        if ACTIVE_RUN.get() is not None:
            values = {variable: variable.get() for variable in _CARRIED} | {CARRIED_CONFIG: current_config()}
            function = functools.partial(_carry, values, new_strand(), function)
        future: Future[Any] = original(pool, function, *args, **options)
        return future

    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign, assignment]


def works_for(frame: FrameType, active: ActiveRun) -> bool:
    """Say whether this is the frame in which a pool's thread began some work of that run."""
    return frame.f_code is _carry.__code__ and frame.f_locals["values"][ACTIVE_RUN] is active


def _carry(
    values: dict[Any, Any], strand: Strand | None, function: Callable[..., Any], /, *args: Any, **options: Any
) -> Any:
    """Set Stepwell's variables alone: with LangGraph's, a graph that the thread invokes would become a subgraph."""
    tokens = [variable.set(value) for variable, value in values.items()]
    THREAD.inherited, THREAD.own = values[STRAND], strand
    try:
        return function(*args, **options)
    finally:
        THREAD.inherited = THREAD.own = None
        for token in tokens:
            token.var.reset(token)
