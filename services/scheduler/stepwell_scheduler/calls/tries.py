"""Lets a retry find the work of its earlier try: subgraphs, tasks, child runs and tool calls.

These are told apart by counts. A count that ran on through a retry would make each of them new to the journal, and
their writes would run again. So a retry that asks for the same work gets the same number.
"""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

RETRYABLES: ContextVar[tuple["Retryable", ...]] = ContextVar("stepwell_retryables", default=())
WORK_KEY = "__stepwell_work"
"""In `configurable`: the subgraphs and tasks around the running code that a retry could ask for again."""

_lock = threading.Lock()


@dataclass(eq=False, slots=True)
class Work:
    """A subgraph, a task, a child run or a tool call that a retry could ask for again, with its number."""

    count: Hashable
    """Which count its number is from."""
    number: int
    identity: Hashable
    """What was asked for."""
    is_again: bool = False
    has_effects: bool = False
    """It may have made a write, so it must never start from its beginning again."""
    writes: dict[str, list[str]] = field(default_factory=dict)
    """The ids of the calls inside it that have finished, by a digest of their tool and arguments."""


class Retryable:
    """A stretch of a task that something may run again."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.asked: dict[Work, None] = {}
        self.spare: list[Work] = []
        """What earlier tries asked for, and this one has not."""


@contextlib.contextmanager
def retryable(owner: object) -> Iterator[None]:
    token = RETRYABLES.set((*RETRYABLES.get(), Retryable(owner)))
    try:
        yield
    finally:
        RETRYABLES.reset(token)


def begin_try(owner: object) -> None:
    if stretch := next((one for one in reversed(RETRYABLES.get()) if one.owner is owner), None):
        with _lock:
            stretch.spare = list(stretch.asked)


def take_spare(count: Hashable, identity: Hashable) -> Work | None:
    """Take the same work of an earlier try or, failing that, other work that had no effect, for its number."""
    with _lock:
        spare = [
            (stretch, work) for stretch in reversed(RETRYABLES.get()) for work in stretch.spare if work.count == count
        ]
        fitting = [one for one in spare if one[1].identity == identity] or [
            one for one in spare if not one[1].has_effects
        ]
        for stretch, work in fitting:
            stretch.spare.remove(work)
            work.identity, work.is_again = identity, True
            return work
    return None


def record(work: Work) -> Work:
    for stretch in RETRYABLES.get():
        stretch.asked[work] = None
    return work


def draw(count: Hashable, identity: Hashable, fresh: Callable[[], int]) -> Work:
    return record(take_spare(count, identity) or Work(count, fresh(), identity))


def has_spare(count: Hashable) -> bool:
    return any(work.count == count for stretch in RETRYABLES.get() for work in list(stretch.spare))


def take_abandoned_write(fingerprint: str) -> str | None:
    """Give the id of the same call in a subgraph or a task that an earlier try started, and that this one has not."""
    with _lock:
        for work in (work for stretch in RETRYABLES.get() for work in stretch.spare if work.writes.get(fingerprint)):
            return work.writes[fingerprint].pop(0)
    return None


def around(configurable: Mapping[str, Any]) -> tuple[Work, ...]:
    return tuple(configurable.get(WORK_KEY, ()))


def note_effects(configurable: Mapping[str, Any]) -> None:
    """The code with this `configurable` makes a write, or continues stored work that may have made one."""
    for work in around(configurable):
        work.has_effects = True
