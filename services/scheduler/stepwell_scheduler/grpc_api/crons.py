"""CronService."""

from stepwell._auth.principal import Principal
from stepwell.v1 import cron_pb2 as pb
from stepwell_scheduler.app.crons.operations import Crons
from stepwell_scheduler.app.dependencies import ApiDependencies


class CronServicer:
    """Translates CronService."""

    def __init__(self, api: ApiDependencies) -> None:
        self._crons = Crons(api)

    async def CreateCron(self, request: pb.CreateCronRequest, caller: Principal) -> pb.CreateCronResponse:
        return pb.CreateCronResponse(cron=await self._crons.create(request, caller))

    async def GetCron(self, request: pb.GetCronRequest, caller: Principal) -> pb.GetCronResponse:
        return pb.GetCronResponse(cron=await self._crons.get(request, caller))

    async def ListCrons(self, request: pb.ListCronsRequest, caller: Principal) -> pb.ListCronsResponse:
        return await self._crons.search(request, caller)

    async def UpdateCron(self, request: pb.UpdateCronRequest, caller: Principal) -> pb.UpdateCronResponse:
        return pb.UpdateCronResponse(cron=await self._crons.update(request, caller))

    async def DeleteCron(self, request: pb.DeleteCronRequest, caller: Principal) -> pb.DeleteCronResponse:
        await self._crons.delete(request, caller)
        return pb.DeleteCronResponse()
