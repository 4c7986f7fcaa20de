"""Finds what a tenant holds about one user, in every service."""

from collections.abc import AsyncIterator, Sequence

from stepwell._auth.principal import Principal, Role
from stepwell._config.store import StoreSettings
from stepwell._wire.ids import check_id
from stepwell._wire.paging import MAX_PAGE_SIZE, pages
from stepwell.v1 import store_pb2
from stepwell.v1.checkpoint_pb2 import FindSessionsRequest, Lease
from stepwell.v1.journal_pb2 import ListDirectCallsRequest
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import FindRunsRequest
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell.v1.session_pb2 import ListSessionsRequest
from stepwell.v1.user_record_pb2 import ReadUserRecordsRequest
from stepwell_scheduler.peers import Peers

Namespace = tuple[str, ...]


class UserData:
    """Lists one user's things. `user.proto` says which are its own, and which are shared."""

    def __init__(self, peers: Peers, settings: StoreSettings, caller: Principal, user: str) -> None:
        self.tenant, self.user = caller.tenant, check_id("the user", user, required=True)
        self.records = ReadUserRecordsRequest(
            tenant=self.tenant, user_id=user, with_operator_keys=caller.has(Role.OPERATOR)
        )
        # No label holds a NUL, so such a user has no namespace.
        self.own_prefixes = [] if "\0" in user else settings.namespaces_of(user)
        self._peers = peers

    async def session_ids(self) -> AsyncIterator[list[str]]:
        async for page in pages(
            lambda wanted: self._peers.checkpoints.FindSessions(FindSessionsRequest(tenant=self.tenant, filter=wanted)),
            ListSessionsRequest(user_id=self.user, ascending=True),
        ):
            yield [session.id for session in page.sessions]

    async def runs_outside(self, session_ids: set[str]) -> list[Run]:
        found = pages(
            lambda wanted: self._peers.runs.FindRuns(FindRunsRequest(tenant=self.tenant, filter=wanted)),
            ListRunsRequest(user_id=self.user, page_size=MAX_PAGE_SIZE, ascending=True),
        )
        return [run async for page in found for run in page.runs if run.session_id not in session_ids]

    async def direct_calls(self) -> AsyncIterator[Lease]:
        async for page in pages(
            self._peers.journal.ListDirectCalls, ListDirectCallsRequest(tenant=self.tenant, user_id=self.user)
        ):
            for journal in page.journals:
                yield journal

    async def shared_prefixes(self) -> list[Namespace]:
        """Return each other namespace that ends with the user's id, and has an item in it or below it."""
        request, found = store_pb2.ListNamespacesRequest(tenant=self.tenant), dict[Namespace, None]()
        while True:
            page = await self._peers.store.ListNamespaces(request)
            for labels in (tuple(namespace.labels) for namespace in page.namespaces):
                if self.user in labels and not any(labels[: len(own)] == own for own in self.own_prefixes):
                    found[labels[: labels.index(self.user) + 1]] = None
            if not page.more:
                return list(found)
            request.after.CopyFrom(page.namespaces[-1])

    async def items(self, prefixes: Sequence[Namespace]) -> AsyncIterator[Sequence[store_pb2.StoredItem]]:
        for prefix in prefixes:
            if any(prefix[: len(other)] == other != prefix for other in prefixes):
                continue
            request = store_pb2.ListItemsRequest(tenant=self.tenant, prefix=prefix)
            while True:
                yield (page := await self._peers.store.ListItems(request)).items
                if not page.next_page_token:
                    break
                request.page_token = page.next_page_token
