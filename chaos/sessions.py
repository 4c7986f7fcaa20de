"""What a user does with a session as a whole: leaves it idle, marks it and searches for it, reads it, deletes it."""

import contextlib
import functools
import hashlib
import json

from chaos.cluster import Cluster
from chaos.history import History
from chaos.plans import Plan
from chaos.stores import Mentions
from stepwell import AsyncClient
from stepwell._archive.keys import SessionName
from stepwell.errors import SessionNotFound
from stepwell.v1.session_pb2 import ListSessionsRequest, ListSessionsResponse


class SessionUser:
    def __init__(self, plan: Plan, cluster: Cluster, history: History) -> None:
        self.name = SessionName(plan.tenant, plan.session_id)
        self.is_deleted = False
        self._family = {self.name}
        self._runs: set[str] = set()
        self._marks = 0
        self._cluster = cluster
        self._record = functools.partial(history.add, session=plan.session)

    @property
    def client(self) -> AsyncClient:
        return self._cluster.clients[self.name.tenant]

    async def idle(self, place: str, then: str) -> None:
        """Leave the session alone until it is at a place, if one is given, and record what it is about to meet."""
        if place and await self._cluster.moves.reach(self.name, place):
            self._record("met", place=place, action=then)

    async def mark(self) -> None:
        """Replace an attribute. A search must find the session by the new value at once, and not by the old."""
        self._marks += 1
        await self.client.session(self.name.id).set_attributes({"mark": self._mark(self._marks)})
        await self.search()
        await self._search(self._marks - 1, [])

    async def search(self) -> None:
        if self._marks:
            await self._search(self._marks, [] if self.is_deleted else [self.name.id])

    async def search_for_run(self, id: str, state: str) -> None:
        found = [run.id async for run in self.client.runs(user=self.name.id, state=state) if run.id == id]
        self._record("searched", query=f"a run that is {state}", expected=[id], found=found)

    async def delete(self, place: str) -> None:
        async for run in self.client.runs(session=self.name.id):
            for one in (run, *await self.client.run(run.id).children()):
                self._family.add(SessionName(self.name.tenant, one.session))
                self._runs.add(one.id)
        # This brings it back to Redis, so that there is a move to race with.
        await self.mark()
        await self.idle(place, "deletion")
        await self.client.session(self.name.id).delete()
        self.is_deleted = True
        self._record("deleted", sessions=len(self._family))
        await self.search()

    async def look_for_remains(self, mentions: Mentions) -> None:
        places = mentions.of(self._family, self._runs)
        for member in self._family:
            with contextlib.suppress(SessionNotFound):
                await self.client.session(member.id).get()
                places.append(f"a read of {member.id}")
        self._record("remains", places=places)

    async def read_all(self, when: str) -> None:
        """Record a digest of each thing that can be read of the session, and of the sessions of its child runs."""
        parts: dict[str, object] = {}
        waiting = [self.name.id]
        while waiting:
            session = self.client.session(id := waiting.pop())
            parts[f"session {id}"] = await session.get()
            parts[f"the state of {id}"] = await session.state()
            parts[f"the history of {id}"] = [checkpoint async for checkpoint in session.history()]
            parts[f"the runs of {id}"] = runs = [run async for run in self.client.runs(session=id)]
            for run in (self.client.run(one.id) for one in runs):
                parts[f"run {run.id}"] = await run.get()
                parts[f"the events of {run.id}"] = [event async for event in run.events()]
                parts[f"the journal of {run.id}"] = await run.calls()
                parts[f"the trace of {run.id}"] = trace = await run.trace()
                waiting += (child.run.session for child in trace.children)
        digests = {name: hashlib.sha1(repr(part).encode()).hexdigest()[:12] for name, part in parts.items()}
        self._record("read", when=when, parts=digests)

    def _mark(self, number: int) -> str:
        # The other tenant has a session with the same marks.
        return f"{self.name.id}#{number}"

    async def _search(self, number: int, expected: list[str]) -> None:
        request = ListSessionsRequest(attributes_json=json.dumps({"mark": self._mark(number)}))
        pages = self.client._connection.pages(request, ListSessionsResponse)
        found = [session.id async for page in pages for session in page.sessions]
        self._record("searched", query=f"the mark {number}", expected=expected, found=found)
