"""AssistantService."""

from stepwell._auth.principal import Principal
from stepwell.v1 import assistant_pb2 as pb
from stepwell_scheduler.app.assistant_uses import delete_assistant
from stepwell_scheduler.app.conversation.graph_description import describe_graph
from stepwell_scheduler.app.dependencies import ApiDependencies


class AssistantServicer:
    """Translates AssistantService."""

    def __init__(self, api: ApiDependencies) -> None:
        self._api = api
        self._assistants = api.assistants

    async def CreateAssistant(
        self, request: pb.CreateAssistantRequest, caller: Principal
    ) -> pb.CreateAssistantResponse:
        return pb.CreateAssistantResponse(assistant=await self._assistants.create(request, caller))

    async def GetAssistant(self, request: pb.GetAssistantRequest, caller: Principal) -> pb.GetAssistantResponse:
        return pb.GetAssistantResponse(assistant=await self._assistants.get(request, caller))

    async def GetAssistantGraph(
        self, request: pb.GetAssistantGraphRequest, caller: Principal
    ) -> pb.GetAssistantGraphResponse:
        return await describe_graph(request, caller, self._api)

    async def ListAssistants(self, request: pb.ListAssistantsRequest, caller: Principal) -> pb.ListAssistantsResponse:
        return await self._assistants.search(request, caller)

    async def UpdateAssistant(
        self, request: pb.UpdateAssistantRequest, caller: Principal
    ) -> pb.UpdateAssistantResponse:
        return pb.UpdateAssistantResponse(assistant=await self._assistants.update(request, caller))

    async def ListAssistantVersions(
        self, request: pb.ListAssistantVersionsRequest, caller: Principal
    ) -> pb.ListAssistantVersionsResponse:
        return await self._assistants.versions(request, caller)

    async def SetAssistantVersion(
        self, request: pb.SetAssistantVersionRequest, caller: Principal
    ) -> pb.SetAssistantVersionResponse:
        return pb.SetAssistantVersionResponse(assistant=await self._assistants.set_version(request, caller))

    async def DeleteAssistant(
        self, request: pb.DeleteAssistantRequest, caller: Principal
    ) -> pb.DeleteAssistantResponse:
        await delete_assistant(request, caller, self._api)
        return pb.DeleteAssistantResponse()
