"""What makes a call the same call when its task runs again, after a crash, a pause or a retry.

A call is known by its task, what it asks and its occurrence, and never by the model's id for it, which models repeat.
The journal, child runs, replies and recordings all name calls from here. Stored ids depend on each digest.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, Self

from stepwell._wire.ids import digest
from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.call import Call

BATCH_PLACES: ContextVar[tuple[int, ...]] = ContextVar("stepwell_batch_places", default=())
"""For each batch around this code that has equal inputs, how many that equal its own come before it."""


class TaskRun(NamedTuple):
    """One time that a task runs."""

    task: str | None
    """It is the same whenever the task runs again. A call from outside any task has none."""
    visit: str
    """It differs each time."""

    @classmethod
    def of(cls, call: Call) -> Self:
        task, attempt = call.site.durable_task_id, call.site.durable_attempt
        # A replayed tool does not ask again for its calls and children, so it counts as a task of its own.
        for outer in call.ancestors():
            if outer.step.call_id and outer.site.durable_task_id == task:
                task, attempt = outer.step.call_id, outer.step.id
                break
        return cls(task, digest(call.run.claim.lease.epoch, task or call.run.id, attempt).hex()[:16])


@dataclass(frozen=True, slots=True)
class CallKey:
    """One call's identity: its task, a digest of what it asks, and its place among the task's calls that ask that."""

    task: str | None
    visit: str
    fingerprint: str
    work: tries.Work

    @property
    def occurrence(self) -> int:
        return self.work.number


class CallKeys:
    """Gives one claim's calls of one kind their keys. Thread-safe."""

    def __init__(self) -> None:
        self._taken: defaultdict[tuple[str, str], dict[int, object]] = defaultdict(dict)
        """For a visit and a fingerprint, the occurrences that are under way or have succeeded."""

    def draw(self, call: Call, request_json: str, preferred: Iterable[int] = ()) -> CallKey:
        """Give the key of the same call in an earlier try of what surrounds it, or else the first free occurrence."""
        task, visit = TaskRun.of(call)
        fingerprint = digest(call.step.name, request_json).hex()
        count = call.kind, visit, call.step.name
        if (work := tries.take_spare(count, fingerprint)) is None:
            taken, mine = self._taken[visit, fingerprint], object()
            numbers = itertools.chain(preferred, itertools.count())
            number = next(number for number in numbers if taken.setdefault(number, mine) is mine)
            work = tries.Work(count, number, fingerprint, has_effects=True)
        return CallKey(task, visit, fingerprint, work)

    def peek(self, call: Call, request_json: str) -> tuple[str, int]:
        """Give the fingerprint of a call and its first free occurrence, which stays free."""
        fingerprint = digest(call.step.name, request_json).hex()
        taken = self._taken.get((TaskRun.of(call).visit, fingerprint), ())
        return fingerprint, next(number for number in itertools.count() if number not in taken)

    def vacate(self, key: CallKey) -> None:
        """Free the key of a call that has failed, so that its next try is the same call."""
        if not key.work.is_again:
            del self._taken[key.visit, key.fingerprint][key.occurrence]
