"""Tells the equal inputs of a batch apart. They run in any order, and each must be replayed its own model replies."""

import contextlib
import inspect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from stepwell_scheduler import plain
from stepwell_scheduler.calls.identity import BATCH_PLACES
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ACTIVE_RUN


def placing_equal_inputs(original: compat.Function) -> compat.Function:
    """Wrap the default `batch` or `abatch`, which only invokes its runnable."""

    def batch(runnable: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        if ACTIVE_RUN.get() and isinstance(inputs, list | tuple) and len(inputs) > 1:
            counts: defaultdict[bytes, Iterator[int]] = defaultdict(itertools.count)
            if any(places := [next(counts[plain.to_json(input)]) for input in inputs]):
                runnable, inputs = _Placed(runnable), list(zip(places, inputs, strict=True))
        return original(runnable, inputs, *args, **options)

    async def abatch(*args: Any, **options: Any) -> Any:
        return await batch(*args, **options)

    return abatch if inspect.iscoroutinefunction(original) else batch


class _Placed:
    """Invokes a runnable with the input of a pair, at the pair's place."""

    def __init__(self, runnable: Any) -> None:
        self._runnable = runnable

    def invoke(self, pair: tuple[int, Any], *args: Any, **options: Any) -> Any:
        with _at(pair[0]):
            return self._runnable.invoke(pair[1], *args, **options)

    async def ainvoke(self, pair: tuple[int, Any], *args: Any, **options: Any) -> Any:
        with _at(pair[0]):
            return await self._runnable.ainvoke(pair[1], *args, **options)


@contextlib.contextmanager
def _at(place: int) -> Iterator[None]:
    token = BATCH_PLACES.set((*BATCH_PLACES.get(), place))
    try:
        yield
    finally:
        BATCH_PLACES.reset(token)
