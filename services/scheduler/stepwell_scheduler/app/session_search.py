"""Searches sessions. State's index decides most of them, and the rest are read here."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

from stepwell._auth.principal import Principal
from stepwell._wire import search
from stepwell._wire.paging import MAX_PAGE_SIZE, pages
from stepwell._wire.search import Document
from stepwell.errors import DataLost, SessionBusy, SessionNotFound, UnknownAgent
from stepwell.v1 import checkpoint_pb2 as stored
from stepwell.v1 import session_pb2 as pb
from stepwell_scheduler.app.permits import Permit
from stepwell_scheduler.peers import Peers

StateReader = Callable[[pb.GetStateRequest, Principal], Awaitable[pb.GraphState]]

UNREADABLE = (UnknownAgent, SessionNotFound, SessionBusy, DataLost)
"""A list must outlast a session's agent, its deletion, its import and its loss."""
_READ_AT_ONCE = 16


class SessionSearch:
    """Runs one caller's search. `without_prefix` leaves out the sessions whose ids begin with it."""

    def __init__(
        self,
        peers: Peers,
        read_state: StateReader,
        request: pb.ListSessionsRequest,
        caller: Principal,
        permit: Permit,
        without_prefix: str = "",
    ) -> None:
        self._sessions = peers.checkpoints
        self._read_state = read_state
        self._caller = caller
        self._attributes = search.parse_filter(Document.ATTRIBUTES, request.attributes_json)
        self._values = search.parse_filter(Document.VALUES, request.values_json)
        self._find = stored.FindSessionsRequest(tenant=caller.tenant, filter=request, without_prefix=without_prefix)
        # The index has keys that an end user may not read, and a match would give them away.
        self._reads_each = bool(self._values and caller.end_user)
        if self._reads_each:
            self._find.filter.values_json = ""
        self._permit = permit
        if permit.filter:
            required = permit.required
            self._find.filter.attributes_json = json.dumps(self._attributes | required)
            self._find.any_terms.extend(search.terms_for_any(caller.tenant, Document.ATTRIBUTES, permit.alternatives))
            overridden = any(self._attributes.get(key, value) != value for key, value in required.items())
            self._reads_each |= overridden or not permit.is_just_required

    async def page(self) -> pb.ListSessionsResponse:
        found = await self._sessions.FindSessions(self._find)
        return pb.ListSessionsResponse(sessions=await self._matches(found), next_page_token=found.next_page_token)

    async def count(self) -> int:
        count, wanted = 0, self._find.filter
        if not self._reads_each:
            self._find.only = stored.CERTAINTY_SURE
            if (sure := await self._sessions.FindSessions(self._find)).all_sure:
                return sure.count
            count, self._find.only = sure.count, stored.CERTAINTY_UNSURE
        wanted.count, wanted.page_size, wanted.page_token = False, MAX_PAGE_SIZE, ""
        async for page in pages(lambda _: self.page(), wanted):
            count += len(page.sessions)
        return count

    async def window(self, offset: int, limit: int) -> list[pb.Session]:
        """Return `limit` matches, after the first `offset`."""
        wanted, matches = self._find.filter, list[pb.Session]()
        self._find.offset, wanted.page_size = 0 if self._reads_each else offset, limit
        while len(matches) < limit:
            found = await self._sessions.FindSessions(self._find)
            offset -= self._find.offset if found.all_sure else 0
            some = await self._matches(found)
            matches += some[offset:]
            if not found.next_page_token:
                break
            offset = max(0, offset - len(some))
            self._find.offset, wanted.page_token = 0, found.next_page_token
            wanted.page_size = min(2 * wanted.page_size, MAX_PAGE_SIZE)
        return matches[:limit]

    async def _matches(self, found: stored.FindSessionsResponse) -> list[pb.Session]:
        unsure_ids, failed = set(found.unsure_ids), set()
        unsure = [one for one in found.sessions if self._reads_each or one.id in unsure_ids]
        for start in range(0, len(unsure), _READ_AT_ONCE):
            some = unsure[start : start + _READ_AT_ONCE]
            verdicts = await asyncio.gather(*(self._check(one, found.unindexed.get(one.id)) for one in some))
            failed |= {one.id for one, matches in zip(some, verdicts, strict=True) if not matches}
        return [one for one in found.sessions if one.id not in failed]

    async def _check(self, session: pb.Session, unindexed_revision: int | None) -> bool:
        metadata = search.metadata_of(session)
        is_wanted = search.contains(search.by_assistant_id(metadata), self._attributes)
        if not (is_wanted and self._permit.admits(session.user_id, metadata)):
            return False
        if not self._values:
            return True
        values: Any = None
        reader = self._caller.permit({session.id: session.user_id})
        with contextlib.suppress(*UNREADABLE):
            values = json.loads((await self._read_state(pb.GetStateRequest(session_id=session.id), reader)).values_json)
            if unindexed_revision is not None:
                # So a state that came from an edit, an import or an earlier release is read once.
                tenant = self._caller.tenant
                terms = search.terms_of(tenant, Document.VALUES, values if isinstance(values, dict) else {})
                ref = stored.SessionRef(tenant=tenant, session_id=session.id)
                index = stored.IndexValuesRequest(
                    session=ref, revision=unindexed_revision, value_terms=search.pack_terms(terms)
                )
                await self._sessions.IndexValues(index)
        return search.contains(values, self._values)
