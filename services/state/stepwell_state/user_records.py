"""UserRecordService."""

from stepwell._auth.principal import Principal
from stepwell._redis.database import escape
from stepwell._wire.ids import PARTITIONS
from stepwell.v1 import user_record_pb2 as pb
from stepwell.v1.budget_pb2 import BUDGET_SCOPE_USER
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.feed_pb2 import FeedEntry
from stepwell.v1.key_pb2 import ROLE_OPERATOR, ApiKey
from stepwell_state import api_keys
from stepwell_state.accounts import BudgetAccounts
from stepwell_state.limits import account_name
from stepwell_state.partitions import PartitionRouter


class UserRecordServicer:
    """Serves UserRecordService: a user's API keys and budget account."""

    def __init__(self, partitions: PartitionRouter, accounts: BudgetAccounts) -> None:
        self._database = partitions.database
        self._retention_args = partitions.retention_args
        self._accounts = accounts

    async def ReadUserRecords(
        self, request: pb.ReadUserRecordsRequest, caller: Principal
    ) -> pb.ReadUserRecordsResponse:
        (budget,) = await self._accounts.read(request.tenant, [account_name(BUDGET_SCOPE_USER, request.user_id)])
        return pb.ReadUserRecordsResponse(keys=await self._keys_of(request), budget=budget)

    async def EraseUserRecords(
        self, request: pb.EraseUserRecordsRequest, caller: Principal
    ) -> pb.EraseUserRecordsResponse:
        tenant, user = request.user.tenant, request.user.user_id
        entry = FeedEntry(session=SessionRef(tenant=tenant), erased_user=True).SerializeToString()
        everywhere = dict.fromkeys(range(PARTITIONS), 0)
        await self._database.script_across(
            "announce_erased_user", everywhere, entry=entry, user=user, **self._retention_args
        )
        await self._accounts.script("erase_account", tenant, account=account_name(BUDGET_SCOPE_USER, user))
        ids = [key.id for key in await self._keys_of(request.user)]
        await self._database.replicated_script("erase_api_keys", api_keys.TAG, tenant=escape(tenant), ids=ids)
        return pb.EraseUserRecordsResponse(keys=len(ids))

    async def _keys_of(self, user: pb.ReadUserRecordsRequest) -> list[ApiKey]:
        found, after = list[ApiKey](), ""
        while page := await api_keys.read_page(self._database, user.tenant, after):
            found += (key for key in page if key.user_id == user.user_id)
            after = page[-1].id
        return [key for key in found if user.with_operator_keys or key.role != ROLE_OPERATOR]
