"""BudgetService, and the waking of runs that are paused on a budget."""

import asyncio
import itertools
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from stepwell._auth.principal import Principal
from stepwell._config.budgets import MAX_TOKENS, MAX_USD
from stepwell._redis.database import escape
from stepwell._wire.budgets import fits, to_nanos
from stepwell._wire.ids import PARTITIONS, check_id, parse_run_id
from stepwell._wire.paging import bad_page_token
from stepwell.errors import InvalidArgument, RunNotFound, SessionNotFound
from stepwell.v1 import budget_pb2 as pb
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.run_pb2 import RUN_REASON_BUDGET, RUN_STATE_PAUSED
from stepwell.v1.run_state_pb2 import RunRef
from stepwell_state import records
from stepwell_state.accounts import BudgetAccounts
from stepwell_state.limits import SHARED, Scope, account_name, encode_amounts, scope_name
from stepwell_state.partitions import PartitionRouter, refuse_if_busy


class Budgets:
    """Reads and changes a budget of any scope, and queues again the paused runs that then have room.

    A run's or a session's budget is in its own record, and the others are accounts under the tenant's hash tag.
    """

    def __init__(self, partitions: PartitionRouter, accounts: BudgetAccounts) -> None:
        self._partitions = partitions
        self._accounts = accounts

    async def read(self, tenant: str, scope: Scope, id: str) -> pb.Budget:
        if scope not in SHARED:
            return await self._access_run_or_session(tenant, scope, id)
        await self._accounts.review(tenant)
        return (await self._accounts.read(tenant, [account_name(scope, id)]))[0]

    async def change(self, tenant: str, scope: Scope, id: str, **change: Any) -> pb.Budget:
        if scope not in SHARED:
            return await self._access_run_or_session(tenant, scope, id, **change)
        # The revision rises before the change, so that no limit is ever stored that schedulers do not ask about. It
        # rises again after the change, so that they ask again.
        await self._bump_revision(tenant)
        account = await self._accounts.script("change_account", tenant, account=account_name(scope, id), **change)
        await self.wake(await self._bump_revision(tenant, scope=scope, id=id))
        return self._accounts.limits.account(account)

    async def wake(self, shortfalls: Iterable[list[Any]]) -> None:
        """Queue again the paused runs that have room. Each keeps its timer until then, so a failure loses none."""
        await asyncio.gather(*(self._wake(*shortfall) for shortfall in shortfalls))

    async def _wake(self, tenant: bytes, run: bytes, segment: int, scope: Scope, id: bytes, need: list[int]) -> None:
        try:
            budget = await self.read(unquote(tenant), scope, id.decode())
            tokens, usd = budget.spent_tokens + budget.reserved_tokens, budget.spent_usd + budget.reserved_usd
            if fits(budget, tokens + need[0], to_nanos(usd) + need[1]):
                paused = {"state": RUN_STATE_PAUSED, "reason": RUN_REASON_BUDGET, "segment": segment}
                await self._partitions.on_run("requeue_run", records.to_ref(tenant, run), only_live=True, **paused)
        except (RunNotFound, SessionNotFound):
            pass  # It has been deleted since.

    async def _access_run_or_session(self, tenant: str, scope: Scope, id: str, **change: Any) -> pb.Budget:
        if scope == pb.BUDGET_SCOPE_RUN:
            reply = await self._partitions.on_run("run_or_session_budget", RunRef(tenant=tenant, run_id=id), **change)
        else:
            reply = await self._partitions.on_session(
                "run_or_session_budget", SessionRef(tenant=tenant, session_id=id), **change
            )
        if reply is None:
            raise SessionNotFound(f"no session {id!r}")
        refuse_if_busy(id, reply)
        await self.wake(reply[2])
        # Lua packs an empty table as a list.
        return self._accounts.limits.budget(scope, id, records.unpack(reply[1]) or {})

    async def _bump_revision(self, tenant: str, **account: Any) -> Iterable[list[Any]]:
        everywhere = dict.fromkeys(range(PARTITIONS), 0)
        found = await self._partitions.database.script_across(
            "bump_budget_revision", everywhere, tenant=escape(tenant), **account
        )
        return itertools.chain.from_iterable(found.values())


class BudgetServicer:
    """Serves BudgetService."""

    def __init__(self, budgets: Budgets, accounts: BudgetAccounts) -> None:
        self._budgets = budgets
        self._accounts = accounts

    async def GetBudget(self, request: pb.GetBudgetRequest, caller: Principal) -> pb.GetBudgetResponse:
        id = _checked_id(request.scope, request.id)
        return pb.GetBudgetResponse(budget=await self._budgets.read(caller.tenant, request.scope, id))

    async def ListBudgets(self, request: pb.ListBudgetsRequest, caller: Principal) -> pb.ListBudgetsResponse:
        if not re.fullmatch("[0-9]{0,18}", token := request.page_token):
            raise bad_page_token(token)
        await self._accounts.review(caller.tenant)
        if caller.end_user:
            return pb.ListBudgetsResponse(
                budgets=[await self._budgets.read(caller.tenant, pb.BUDGET_SCOPE_USER, caller.user)]
            )
        cursor, budgets = await self._accounts.scan(caller.tenant, int(token or 0))
        return pb.ListBudgetsResponse(budgets=budgets, next_page_token=str(cursor or ""))

    async def SetBudget(self, request: pb.SetBudgetRequest, caller: Principal) -> pb.SetBudgetResponse:
        id, changes = _checked_id(request.scope, request.id), _checked_changes(request)
        budget = await self._budgets.change(caller.tenant, request.scope, id, changes=changes, clear=request.clear)
        return pb.SetBudgetResponse(budget=budget)

    async def ResetBreaker(self, request: pb.ResetBreakerRequest, caller: Principal) -> pb.ResetBreakerResponse:
        if request.scope not in (pb.BUDGET_SCOPE_USER, pb.BUDGET_SCOPE_AGENT):
            raise InvalidArgument("only a user or an agent has a cost breaker")
        name = account_name(request.scope, _checked_id(request.scope, request.id))
        account = await self._accounts.script("change_account", caller.tenant, account=name, changes={}, reset=True)
        return pb.ResetBreakerResponse(budget=self._accounts.limits.account(account))


def _checked_id(scope: Scope, id: str) -> str:
    if not scope or scope not in pb.BudgetScope.values():
        raise InvalidArgument("a budget's scope is run, session, user, agent or tenant")
    if scope == pb.BUDGET_SCOPE_TENANT and id:
        raise InvalidArgument("the tenant is the caller's own; leave its id out")
    required = scope not in (pb.BUDGET_SCOPE_USER, pb.BUDGET_SCOPE_TENANT)
    check_id(f"the {scope_name(scope)}'s id", id, required=required)
    return parse_run_id(id) if scope == pb.BUDGET_SCOPE_RUN else id


def _checked_changes(request: pb.SetBudgetRequest) -> dict[bytes, Any]:
    for name, value, most in (("tokens", request.tokens, MAX_TOKENS), ("usd", request.usd, MAX_USD)):
        if not 0 <= value <= most:
            raise InvalidArgument(f"{name} is {value}; it must be from 0 to {most:,}")
    if request.per not in pb.BudgetPeriod.values() or request.on_limit not in pb.OnLimit.values():
        raise InvalidArgument("per is hour, day, month or total, and on_limit is fail or pause")
    if request.per and request.scope not in SHARED:
        raise InvalidArgument(f"a {scope_name(request.scope)}'s budget is for its whole life; leave per out")
    changes = encode_amounts(
        request.tokens if request.HasField("tokens") else None, request.usd if request.HasField("usd") else None
    )
    changes |= {field: value for field, value in ((b"per", request.per), (b"on_limit", request.on_limit)) if value}
    if not changes and not request.clear:
        raise InvalidArgument("there is nothing to set; give tokens, usd, per or on_limit")
    return changes
