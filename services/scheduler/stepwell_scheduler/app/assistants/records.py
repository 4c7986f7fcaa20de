"""One tenant's stored assistants, as state keeps them. Nothing here checks who asks."""

import uuid
from collections.abc import AsyncGenerator

from stepwell.v1 import assistant_record_pb2 as pb
from stepwell.v1.assistant_pb2 import ListAssistantsRequest
from stepwell.v1.assistant_record_pb2 import StoredAssistant
from stepwell_scheduler.app.export import to_json
from stepwell_scheduler.peers import Peers


class AssistantRecords:
    """Reads and writes one tenant's assistants."""

    def __init__(self, peers: Peers, tenant: str) -> None:
        self._state = peers.assistants
        self._tenant = tenant

    async def read(self, id: str) -> StoredAssistant | None:
        found = await self._state.ReadAssistant(pb.ReadAssistantRequest(assistant=self._ref(id)))
        return found.stored if found.HasField("stored") else None

    async def versions(self, id: str, from_version: int = 0, page_size: int = 0) -> pb.ReadAssistantVersionsResponse:
        request = pb.ReadAssistantVersionsRequest(
            assistant=self._ref(id), from_version=from_version, page_size=page_size
        )
        return await self._state.ReadAssistantVersions(request)

    async def find(self, request: pb.FindAssistantsRequest) -> AsyncGenerator[StoredAssistant, None]:
        """Yield the assistants of every page. This changes the request as it goes."""
        request.tenant = self._tenant
        while True:
            page = await self._state.FindAssistants(request)
            for stored in page.found:
                yield stored
            if not (page.more and page.found):
                return
            request.after.CopyFrom(page.found[-1].assistant)

    async def count(self, request: pb.FindAssistantsRequest) -> int:
        request.tenant, request.filter.count = self._tenant, True
        return (await self._state.FindAssistants(request)).count

    async def write(self, new: StoredAssistant, previous_etag: str = "") -> StoredAssistant | None:
        """Give the assistant as it was stored, or None if another write has come first."""
        new.etag = uuid.uuid4().hex
        request = pb.WriteAssistantRequest(tenant=self._tenant, stored=new, previous_etag=previous_etag)
        now = (await self._state.WriteAssistant(request)).stored
        return now if now.etag == new.etag else None

    async def erase(self, id: str) -> None:
        await self._state.EraseAssistant(pb.EraseAssistantRequest(assistant=self._ref(id)))

    async def erase_owned_by(self, user: str) -> int:
        ids = [one.assistant.id async for one in self._owned_by(user)]
        for id in ids:
            await self.erase(id)
        return len(ids)

    async def export_owned_by(self, user: str) -> AsyncGenerator[str, None]:
        """Yield, in pieces, the member "assistants" of a user's export, and a comma."""
        yield '"assistants":['
        comma = ""
        async for current in self._owned_by(user):
            yield f'{comma}{{"assistant":{to_json(current.assistant)},"versions":['
            page, comma = await self.versions(current.assistant.id), ","
            yield ",".join(to_json(one.assistant) for one in page.versions)
            while page.more and page.versions:
                page = await self.versions(current.assistant.id, page.versions[-1].assistant.version - 1)
                yield "".join("," + to_json(one.assistant) for one in page.versions)
            yield "]}"
        yield "],"

    def _owned_by(self, user: str) -> AsyncGenerator[StoredAssistant, None]:
        return self.find(pb.FindAssistantsRequest(filter=ListAssistantsRequest(user_id=user)))

    def _ref(self, id: str) -> pb.AssistantRef:
        return pb.AssistantRef(tenant=self._tenant, assistant_id=id)
