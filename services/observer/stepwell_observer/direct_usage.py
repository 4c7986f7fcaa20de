"""Counts the model calls that belong to no run, such as the embedding of an item that a client puts."""

from stepwell._auth.principal import Principal
from stepwell._sql.database import SqlDatabase
from stepwell.v1 import direct_usage_pb2 as pb
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.feed_pb2 import FeedEntry
from stepwell_observer.ledger import LedgerUpdate


class DirectUsageServicer:
    """Serves DirectUsageService."""

    def __init__(self, database: SqlDatabase) -> None:
        self._database = database

    async def CountUsage(self, request: pb.CountUsageRequest, caller: Principal) -> pb.CountUsageResponse:
        update = LedgerUpdate()
        update.count(FeedEntry(session=SessionRef(tenant=request.tenant), user_id=request.user_id), request.step)
        await self._database.write(update.write)
        return pb.CountUsageResponse()
