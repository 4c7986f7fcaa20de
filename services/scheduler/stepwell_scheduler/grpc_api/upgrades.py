"""Translates UpgradeService."""

from stepwell._auth.principal import Principal
from stepwell.v1 import upgrade_pb2 as pb
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.stored_data import StoredData


class UpgradeServicer:
    """Serves UpgradeService."""

    def __init__(self, api: ApiDependencies) -> None:
        self._stored = StoredData(api.peers)

    async def ListUnfinishedRuns(
        self, request: pb.ListUnfinishedRunsRequest, caller: Principal
    ) -> pb.ListUnfinishedRunsResponse:
        return await self._stored.unfinished_runs(request, caller)

    async def ReadStoredData(self, request: pb.ReadStoredDataRequest, caller: Principal) -> pb.ReadStoredDataResponse:
        return await self._stored.read(request, caller)
