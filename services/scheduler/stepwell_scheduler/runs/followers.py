"""The calls on this scheduler that wait for a run or a session to change."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunRef, StoredEvent
from stepwell_scheduler.storage.checkpoints import CheckpointReader

# A watcher that falls further behind reads from state.
_INBOX_COMMITS = 64


@dataclass(eq=False, slots=True)
class Follower:
    """One call that waits for a run to change, and what has come for it since it last looked."""

    wants_events: bool
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    stale: bool = True
    """The run may have changed in a way that only state can tell."""
    inbox: deque[tuple[int, Sequence[StoredEvent], CheckpointReader]] = field(
        default_factory=lambda: deque(maxlen=_INBOX_COMMITS)
    )
    """What this scheduler has just committed: the first sequence, the events, and where their blobs are."""
    ended: Run | None = None
    """The run as this scheduler last released it, with its output if it succeeded."""
    last: int = 0
    """The sequence of the event of that release."""

    def wake(self, *, stale: bool = True) -> None:
        self.stale |= stale
        self.woken.set()


class Followers:
    """Keeps each run's and each session's followers, and wakes them."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[str, ...], list[Follower]] = {}

    @contextlib.contextmanager
    def follow(self, ref: RunRef | SessionRef, *, events: bool) -> Iterator[Follower]:
        follower, key = Follower(events), _key(ref)
        self._by_key.setdefault(key, []).append(follower)
        try:
            yield follower
        finally:
            self._by_key[key].remove(follower)
            if not self._by_key[key]:
                del self._by_key[key]

    def of(self, tenant: str, run_id: str) -> Sequence[Follower]:
        return self._by_key.get((tenant, run_id), ())

    def wake(self, ref: RunRef | SessionRef) -> None:
        for follower in self._by_key.get(_key(ref), ()):
            follower.wake()

    def wake_all(self) -> None:
        for followers in self._by_key.values():
            for follower in followers:
                follower.wake()


def _key(ref: RunRef | SessionRef) -> tuple[str, ...]:
    return (ref.tenant, ref.run_id) if isinstance(ref, RunRef) else (ref.tenant, "session", ref.session_id)
