"""State that something keeps for each run."""

from collections.abc import Callable
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from stepwell_scheduler.context.run_context import RunContext

T = TypeVar("T")


class PerRun(Generic[T]):
    """Makes a value for each run at its first use, and keeps it until the run is forgotten or freed. Thread-safe.

    A value may keep parts of its `RunContext`, but not the context itself, or neither could be freed.
    """

    def __init__(self, make: Callable[[RunContext], T]) -> None:
        self._make = make
        self._values: WeakKeyDictionary[RunContext, T] = WeakKeyDictionary()

    def of(self, run: RunContext) -> T:
        value = self._values.get(run)
        return self._values.setdefault(run, self._make(run)) if value is None else value

    def forget(self, run: RunContext) -> None:
        self._values.pop(run, None)
