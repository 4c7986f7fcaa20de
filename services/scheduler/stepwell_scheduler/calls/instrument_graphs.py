"""Notices each graph that starts inside a run. One with its own thread id, or no checkpointer, is not checkpointed."""

import functools
import inspect
import weakref
from collections.abc import Generator
from typing import Any

from langgraph.pregel._loop import PregelLoop

from stepwell_scheduler.calls.call import ANCHOR_KEY, SCOPE, current_config


class _Saved:
    """A checkpoint's future, sync or async, for a graph that writes none."""

    def result(self) -> None:
        return None

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def instrument_graphs() -> None:
    original = inspect.unwrap(PregelLoop.__init__)

    @functools.wraps(original)
    def __init__(loop: Any, *args: Any, **options: Any) -> None:
        outer = current_config().get("configurable")
        if (scope := SCOPE.get()) and hasattr(options["checkpointer"], "lasts_for_the_run"):
            scope.loops.append(weakref.ref(loop))
        elif scope and outer:
            # Its task ids are new each time that it starts, so its calls are journalled under the task that called it.
            options["config"]["configurable"][ANCHOR_KEY] = outer.get(ANCHOR_KEY) or outer
            if options["checkpointer"] is None:
                # Under the durability that it inherits, LangGraph waits for this although it never sets it.
                loop._put_checkpoint_fut = _Saved()
        original(loop, *args, **options)

    PregelLoop.__init__ = __init__  # type: ignore[method-assign, assignment]
