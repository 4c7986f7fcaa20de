"""Tells apart the equal inputs of a batch, and the branches of a `RunnableParallel`.

They run in any order, and each must be replayed its own model replies.
"""

import contextlib
import inspect
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from langchain_core.runnables import Runnable, RunnableParallel

from stepwell_scheduler import plain
from stepwell_scheduler.calls.identity import BATCH_PLACES
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ACTIVE_RUN

_END = object()


def instrument_batches() -> None:
    for name in ("batch", "abatch", "batch_as_completed", "abatch_as_completed"):
        compat.Hook(Runnable, name).wrap(_placing_equal_inputs)
    for name in ("invoke", "ainvoke", "transform", "atransform"):
        compat.Hook(RunnableParallel, name).wrap(_placing_branches)


def _placing_equal_inputs(original: compat.Function) -> compat.Function:
    """Wrap one of the default forms of `batch`, which only invoke their runnable."""

    def batch(runnable: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        if ACTIVE_RUN.get() and isinstance(inputs, list | tuple) and len(inputs) > 1:
            counts: defaultdict[bytes, Iterator[int]] = defaultdict(itertools.count)
            if any(places := [next(counts[plain.to_json(input)]) for input in inputs]):
                runnable, inputs = _Placed(runnable), list(zip(places, inputs, strict=True))
        return original(runnable, inputs, *args, **options)

    return _like(original, batch)


def _placing_branches(original: compat.Function) -> compat.Function:
    def run(parallel: RunnableParallel[Any], *args: Any, **options: Any) -> Any:
        if ACTIVE_RUN.get() and len(steps := parallel.steps__) > 1:
            places = {name: place for place, name in enumerate(sorted(steps, key=str))}
            branches = {name: _Branch(step, places[name]) for name, step in steps.items()}
            parallel = parallel.model_copy(update={"steps__": branches})
        return original(parallel, *args, **options)

    return _like(original, run)


def _like(original: compat.Function, wrapper: Callable[..., Any]) -> compat.Function:
    async def awaited(*args: Any, **options: Any) -> Any:
        return await wrapper(*args, **options)

    return awaited if inspect.iscoroutinefunction(original) else wrapper


class _Placed:
    """Invokes a runnable with the input of a pair, at the pair's place."""

    def __init__(self, runnable: Any) -> None:
        self._runnable = runnable

    def invoke(self, pair: tuple[int, Any], *args: Any, **options: Any) -> Any:
        return _Branch(self._runnable, pair[0]).invoke(pair[1], *args, **options)

    async def ainvoke(self, pair: tuple[int, Any], *args: Any, **options: Any) -> Any:
        return await _Branch(self._runnable, pair[0]).ainvoke(pair[1], *args, **options)


class _Branch:
    """Runs a runnable at one place."""

    def __init__(self, runnable: Any, place: int) -> None:
        self._runnable = runnable
        self._places = (*BATCH_PLACES.get(), place)

    def invoke(self, *args: Any, **options: Any) -> Any:
        with self._in_place():
            return self._runnable.invoke(*args, **options)

    async def ainvoke(self, *args: Any, **options: Any) -> Any:
        with self._in_place():
            return await self._runnable.ainvoke(*args, **options)

    def transform(self, *args: Any, **options: Any) -> Iterator[Any]:
        chunks = self._runnable.transform(*args, **options)
        while True:
            # Each chunk is asked for in a context of its own.
            with self._in_place():
                if (chunk := next(chunks, _END)) is _END:
                    return
            yield chunk

    async def atransform(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        chunks = self._runnable.atransform(*args, **options)
        while True:
            with self._in_place():
                if (chunk := await anext(chunks, _END)) is _END:
                    return
            yield chunk

    @contextlib.contextmanager
    def _in_place(self) -> Iterator[None]:
        token = BATCH_PLACES.set(self._places)
        try:
            yield
        finally:
            BATCH_PLACES.reset(token)
