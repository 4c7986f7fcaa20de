"""Follows the segments of all of a thread's runs, in the order in which they start.

That order comes from the times that state keeps, so every scheduler gives the same, and a `Position` in it can be
handed to a client.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, Self

from stepwell._concurrency.tasks import wait_for
from stepwell.errors import RunNotFound, SessionNotFound, Unavailable
from stepwell.v1.checkpoint_pb2 import ReadSessionRequest, SessionRef
from stepwell.v1.run_pb2 import RUN_STATE_QUEUED
from stepwell.v1.run_state_pb2 import ReadRunResponse
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell.v1.session_pb2 import Session
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.reader import UNDER_WAY
from stepwell_scheduler.app.segments import Segment, labels_of, phases_of

# Hints can be lost, so a follower also looks for itself. State remembers it for longer than this.
_POLL_SECONDS = 20.0
_RETRY_SECONDS = 0.5
_PAGE_SIZE = 20


class Position(NamedTuple):
    """A place in the order of a thread's segments. One with no run comes before all that started in its millisecond."""

    ms: int = 0
    run_id: str = ""
    number: int = 0


class Started(NamedTuple):
    """A segment that has left its queue. It may have ended."""

    segment: Segment
    position: Position
    labels: dict[str, Any]
    """What the request that opened it said."""
    is_under_way: bool


class ThreadSegments:
    """Gives one caller a thread's segments, each once, for as long as it iterates. An outage is waited out.

    Iterating raises SessionNotFound once the thread is deleted, and Unavailable once this scheduler stops.
    """

    def __init__(self, client: ClientCall, session: Session, since: Position) -> None:
        self.since = since
        """No segment before this is given."""
        self._client = client
        self._session = session
        self._given: Position | None = None

    @classmethod
    async def open(cls, client: ClientCall, session_id: str, since: Position | None = None) -> Self:
        """Check the caller. With no position, begin with the segment that is under way, or else with the next."""
        session = await client.session(session_id)
        following = cls(client, session, since or Position(session.update_time.ToMilliseconds()))
        if since is None:
            for run_id in filter(None, [session.active_run_id or session.last_run_id]):
                for last in (await following._started_of(run_id))[-1:]:
                    following.since = last.position if last.is_under_way else _after(last.position)
        return following

    async def __aiter__(self) -> AsyncIterator[Started]:
        while True:
            for started in await self.take():
                yield started
            await self.changed()

    async def take(self) -> list[Started]:
        """Give the segments that have started since the last call."""
        while True:
            with self._in_an_outage():
                found = await self._find()
                self._given = found[-1].position if found else self._given
                return found
            await asyncio.sleep(_RETRY_SECONDS)

    async def changed(self) -> None:
        """Wait until the thread has changed since this last returned, or since it was opened."""
        ref = SessionRef(tenant=self._client.caller.tenant, session_id=self._session.id)
        with self._client.api.held.followers.follow(ref, events=False) as follower:
            while True:
                follower.woken.clear()
                seconds = _RETRY_SECONDS
                with self._in_an_outage():
                    if session := await self._has_changed(ref):
                        await self._client.renew()
                        self._session = session
                        return
                    seconds = _POLL_SECONDS
                await wait_for(follower.woken, seconds)

    def _in_an_outage(self) -> contextlib.suppress:
        if (host := self._client.api.host).closing.is_set() or host.retiring.is_set():
            raise Unavailable("this scheduler is stopping; call again")
        return contextlib.suppress(Unavailable)

    async def _has_changed(self, ref: SessionRef) -> Session | None:
        """This asks no handler of the project's, since nothing of what it reads is shown."""
        request = ReadSessionRequest(session=ref, follower=self._client.api.held.holder)
        now = (await self._client.api.peers.checkpoints.ReadSession(request)).session
        if now.create_time != self._session.create_time:
            raise SessionNotFound(f"thread {now.id!r} has been deleted")
        return now if _mark(now) != _mark(self._session) else None

    async def _find(self) -> list[Started]:
        client, session, first = self._client, self._session, _after(self._given) if self._given else self.since
        request, changed = ListRunsRequest(session_id=session.id, page_size=_PAGE_SIZE), dict[str, int]()
        while True:
            page = await client.ask(client.api.runs.search, request)
            times = {run.id: run.update_time.ToMilliseconds() for run in page.runs}
            changed |= (recent := {id: ms for id, ms in times.items() if ms >= first.ms or id == first.run_id})
            if not (recent and page.next_page_token):
                break
            request.page_token = page.next_page_token
        # A delayed run may have been accepted long before those that are listed.
        run_ids = changed.keys() | filter(None, (session.active_run_id, session.last_run_id))
        # The runs are read one by one, so a later start must wait for the next look, or it could overtake another.
        horizon = max([session.update_time.ToMilliseconds(), *changed.values()])
        found = [one for run_id in run_ids for one in await self._started_of(run_id)]
        wanted = (one for one in found if not _is_before(one.position, first) and one.position.ms <= horizon)
        return sorted(wanted, key=lambda one: one.position)

    async def _started_of(self, run_id: str) -> list[Started]:
        try:
            found = await self._client.read_run(run_id, with_phases=True, with_labels=True)
        except RunNotFound:
            return []
        numbers = set(range(1, found.run.run.segment + 1)) - set(found.run.deleted_segments)
        return list(filter(None, (_started(found, number) for number in sorted(numbers))))


def _mark(session: Session) -> tuple[object, ...]:
    return session.active_run_id, session.last_run_id, session.status, session.update_time, session.checkpoint_bytes


def _started(found: ReadRunResponse, number: int) -> Started | None:
    run = found.run.run
    phases = [one for one in phases_of(found, number) if one.state != RUN_STATE_QUEUED]
    if not phases and number == run.segment:
        return None
    # State keeps a run's first phase and its latest, so an early segment may have none of its own.
    position = Position((phases or found.run.phases[1:])[0].start_time.ToMilliseconds(), run.id, number)
    is_under_way = number == run.segment and run.state in UNDER_WAY
    return Started(Segment(run.session_id, run.id, number), position, labels_of(found, number), is_under_way)


def _after(position: Position) -> Position:
    return position._replace(number=position.number + 1)


def _is_before(position: Position, other: Position) -> bool:
    """Within a run the numbers decide, since a segment's time moves on when state drops its first phases."""
    return position.number < other.number if position.run_id == other.run_id else position < other
