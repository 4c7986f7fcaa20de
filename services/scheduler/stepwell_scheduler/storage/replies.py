"""The replies of a run's finished model calls, which are kept until the root graph's next checkpoint.

State holds them with the run, and not in the session's value tree, where those that a node does not return would stay
for good. It drops them at each root checkpoint and at the run's end, so no retry, fork or rollback finds any.
"""

import threading
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgpack

from stepwell_scheduler.storage.committer import Committer

MAX_REPLY_BYTES = 32 * 2**20
"""What one superstep's replies may take, since a claim carries them all."""
_REPLAYED = "replayed"


class Reply(NamedTuple):
    """One call's outcome. A paused run's stored replies depend on the order of these fields."""

    key: bytes
    task_id: str
    """LangGraph's task, whose end makes the reply needless."""
    scope: str
    """That task, or the journalled tool in it that made the call."""
    try_number: int
    """How often the scope had been retried."""
    step_id: str
    """The step under which watchers get its text."""
    data: bytes
    """Empty in a stored record that only gives an earlier one another step."""
    asker: bytes = b""
    """A digest of the request and of the strand that made it."""
    occurrence: int = 0
    tool_calls: Sequence[str] = ()
    """The ids of the journalled calls inside which it was made."""


class Place(NamedTuple):
    """Where a call's outcome is kept, in the time that its scope is running now."""

    task_id: str
    scope: str
    visit: str
    key: bytes
    asker: bytes
    occurrence: int
    tool_calls: Sequence[str]

    def reply(self, try_number: int, step_id: str, data: bytes) -> Reply:
        return Reply(
            self.key, self.task_id, self.scope, try_number, step_id, data, self.asker, self.occurrence, self.tool_calls
        )


@dataclass(slots=True)
class _Scope:
    """The replies of the latest try of one task or one tool."""

    try_number: int = 0
    visit: str = ""
    """The time that it is running, or "" until it has started again."""
    replies: dict[bytes, Reply] = field(default_factory=dict)
    unasked: set[str] = field(default_factory=set)
    """The steps whose text watchers have from before it started again, and that it has yet to ask for."""
    failures: list[Reply] = field(default_factory=list)
    """Its errors since its last reply. Unless another reply follows, those calls are better made again."""
    occurrences: dict[bytes, set[int]] = field(default_factory=dict)
    """Those of its replies, by their asker."""

    def put(self, reply: Reply) -> None:
        if reply.data:
            self.occurrences.setdefault(reply.asker, set()).add(reply.occurrence)
            self.replies[reply.key] = reply
        elif earlier := self.replies.get(reply.key):
            self.replies[reply.key] = earlier._replace(step_id=reply.step_id)


class StoredReplies:
    """Finds and stores the replies of one claim. Thread-safe."""

    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._lock = threading.Lock()
        self._tasks: defaultdict[str, defaultdict[str, _Scope]] = defaultdict(lambda: defaultdict(_Scope))
        self._size = 0
        self._inside: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        """By a tool call's id, the tasks and scopes inside it that have replies."""

    def load(self, stored: Iterable[bytes], shown: Container[str]) -> set[str]:
        """Take in what earlier claims stored, and give those of the `shown` steps whose replies are among that."""
        for packed in stored:
            self._size += len(packed)
            reply = Reply(*msgpack.unpackb(packed))
            if reply.try_number > (scopes := self._tasks[reply.task_id])[reply.scope].try_number:
                scopes[reply.scope] = _Scope(reply.try_number)
            self._put(reply)
        for scope in self._scopes(self._tasks):
            scope.unasked = {reply.step_id for reply in scope.replies.values() if reply.step_id in shown}
        return {id for scope in self._scopes(self._tasks) for id in scope.unasked}

    def enter(self, task_id: str, scope: str, visit: str) -> list[str]:
        """A second visit with no pause before it is a retry, which wants new answers. Give the steps that it drops."""
        with self._lock:
            found, dropped = self._tasks[task_id][scope], []
            if found.visit not in ("", visit):
                dropped = [reply.step_id for reply in (*found.replies.values(), *found.failures)]
                found.try_number, found.replies, found.failures = found.try_number + 1, {}, []
                found.occurrences = {}
            found.visit = visit
        return dropped

    def occurrences(self, task_id: str, scope: str, asker: bytes) -> list[int]:
        """Give the places that this asker's calls had among the equal calls of their scope."""
        with self._lock:
            found = self._scope(task_id, scope)
            return sorted(found.occurrences.get(asker, ())) if found else []

    def find(self, place: Place) -> Reply | None:
        with self._lock:
            return found.replies.get(place.key) if (found := self._running(place)) else None

    def holds(self, task_id: str, scope: str, visit: str, key: bytes) -> bool:
        """Say whether `find` would give a reply once this visit has entered, and change nothing."""
        with self._lock:
            found = self._tasks[task_id].get(scope) if task_id in self._tasks else None
            return found is not None and found.visit in ("", visit) and key in found.replies

    def take(self, reply: Reply) -> bool:
        """The reply is replayed. Say whether watchers have its text already."""
        with self._lock:
            unasked = self._tasks[reply.task_id][reply.scope].unasked
            is_shown = reply.step_id in unasked
            unasked.discard(reply.step_id)
        return is_shown

    def add(self, place: Place, step_id: str, data: bytes) -> bool:
        """Put a reply in the next commit, and say whether there was room. One of an abandoned try is left out."""
        with self._lock:
            if (found := self._running(place)) is None:
                return True
            added, found.failures = [*found.failures, place.reply(found.try_number, step_id, data)], []
            packed = [msgpack.packb(reply) for reply in added]
            if (size := self._size + sum(map(len, packed))) > MAX_REPLY_BYTES:
                return False
            self._size = size
            for reply in added:
                self._put(reply)
            with self._committer:
                self._committer.replies.setdefault(place.task_id, []).extend(packed)
        return True

    def note_failure(self, place: Place, step_id: str, data: bytes) -> None:
        """Keep a call's error, to be stored with the scope's next reply."""
        with self._lock:
            if found := self._running(place):
                found.failures.append(place.reply(found.try_number, step_id, data))

    def take_unasked(self, task_id: str, scope: str) -> list[str]:
        """Give the steps whose text the scope has not asked for again, which then no longer counts as shown."""
        with self._lock:
            if (found := self._scope(task_id, scope)) is None:
                return []
            steps, found.unasked = sorted(found.unasked), set()
        return steps

    def let_stand(self, call_id: str) -> None:
        """This tool call is replayed, so no model call inside it is asked for again, and their text stands.

        The replay counts as a visit. If it was of a failure and the tool then runs, that is a retry.
        """
        with self._lock:
            for task_id, scope in self._inside.get(call_id, ()):
                if found := self._scope(task_id, scope):
                    found.unasked, found.visit = set(), _REPLAYED

    def interrupt(self, task_id: str) -> None:
        """The task has asked a question. If this claim starts it again, that is no retry."""
        with self._lock:
            for scope in self._scopes([task_id]):
                if scope.visit:
                    scope.visit, scope.failures = "", []
                    scope.unasked |= {reply.step_id for reply in scope.replies.values()}

    def finish(self, task_ids: Iterable[str] | None = None) -> list[str]:
        """Forget the replies of tasks whose writes are staged, or of all once the root's next checkpoint is.

        Give the steps whose text watchers have, and that the tasks did not ask for again.
        """
        with self._lock:
            ids = list(self._tasks) if task_ids is None else [id for id in task_ids if id in self._tasks]
            unasked = sorted(step for scope in self._scopes(ids) for step in scope.unasked)
            for id in ids:
                del self._tasks[id]
                # A node that ends soon after its model call need not send the reply at all.
                with self._committer:
                    self._size -= sum(map(len, self._committer.replies.pop(id, ())))
            if task_ids is None:
                self._size = 0
                self._inside.clear()
        return unasked

    def _put(self, reply: Reply) -> None:
        self._tasks[reply.task_id][reply.scope].put(reply)
        for call_id in reply.tool_calls:
            self._inside[call_id].add((reply.task_id, reply.scope))

    def _scope(self, task_id: str, scope: str) -> _Scope | None:
        return self._tasks[task_id].get(scope) if task_id in self._tasks else None

    def _running(self, place: Place) -> _Scope | None:
        found = self._scope(place.task_id, place.scope)
        return found if found and found.visit == place.visit else None

    def _scopes(self, task_ids: Iterable[str]) -> list[_Scope]:
        return [scope for id in task_ids for scope in self._tasks.get(id, {}).values()]
