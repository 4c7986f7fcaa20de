"""The budgets of a tenant, its agents and its users, and ReservationService."""

import itertools
import shlex
from collections import defaultdict
from typing import Any
from urllib.parse import unquote

from stepwell._auth.principal import Principal
from stepwell._redis.database import Database, escape
from stepwell._wire.budgets import to_amount
from stepwell._wire.ids import check_id, partition_of
from stepwell.errors import CostBreakerOpen
from stepwell.v1 import reservation_pb2 as pb
from stepwell.v1.budget_pb2 import Budget
from stepwell_state.keys import Key, tenant_tag
from stepwell_state.limits import SHARED, BudgetLimits, account_name, scope_name

_REVIEW_COUNT = 500
_PAGE_SIZE = 500


class BudgetAccounts:
    """Reads and changes the budgets that many sessions share, which are stored under their tenant's hash tag."""

    def __init__(self, database: Database, limits: BudgetLimits) -> None:
        self._database = database
        self.limits = limits

    async def script(self, name: str, tenant: str, /, **args: Any) -> Any:
        return await self._database.script(
            name, tenant_tag(tenant), tenant=escape(tenant), configured=self.limits.configured, **args
        )

    async def read(self, tenant: str, names: list[str]) -> list[Budget]:
        return [self.limits.account(one) for one in await self.script("read_accounts", tenant, accounts=names)]

    async def scan(self, tenant: str, cursor: int) -> tuple[int, list[Budget]]:
        key = self._database.key(tenant_tag(tenant), Key.ACCOUNTS, escape(tenant))
        cursor, found = await self._database.command("HSCAN", key, cursor, "COUNT", _PAGE_SIZE)
        return cursor, await self.read(tenant, [name.decode() for name in found])

    async def review(self, tenant: str) -> None:
        """End the reservations whose leases have ended.

        A reservation has no renewals of its own, so a slow call or an outage cannot lose it while its run goes on.
        """
        lapsed: list[bytes] = []
        while due := await self.script("review_reservations", tenant, lapsed=lapsed, count=_REVIEW_COUNT):
            each = defaultdict(list)
            for reservation in due:
                each[partition_of(tenant, unquote(reservation[1]))].append(reservation)
            ended = await self._database.script_across("check_leases", each, tenant=escape(tenant))
            if not (lapsed := list(itertools.chain.from_iterable(ended.values()))) and len(due) < _REVIEW_COUNT:
                return

    async def breaker_refusal(self, tenant: str, user: str, agent: str) -> CostBreakerOpen | None:
        """Return the error for a new run if its user's or its agent's cost breaker is open."""
        if not self.limits.have_breakers:
            return None
        for budget in await self.read(tenant, _names(user, agent)):
            if budget.HasField("breaker_close_time"):
                scope, closes = scope_name(budget.scope), budget.breaker_close_time.ToDatetime()
                return CostBreakerOpen(
                    f"{scope} {budget.id!r} has spent faster than budgets.{scope}.breaker allows, so new runs are "
                    f"refused until {closes:%Y-%m-%d %H:%M:%S} UTC; "
                    f"`stepwell budgets reset-breaker {scope} {shlex.quote(budget.id)}` ends that sooner"
                )
        return None


class ReservationServicer:
    """Serves ReservationService, which sets a model call's cost aside and settles it afterwards."""

    def __init__(self, accounts: BudgetAccounts) -> None:
        self._accounts = accounts

    async def Reserve(self, request: pb.ReserveRequest, caller: Principal) -> pb.ReserveResponse:
        lease, names = request.lease, _names(request.user_id, request.agent)
        verdict, refuser, overdue = await self._accounts.script(
            "reserve",
            lease.tenant,
            id=escape(check_id("id", request.id, required=True)),
            accounts=names if request.agent else names[::2],  # A call outside any run has no agent.
            unpriced=request.unpriced,
            reservation={
                "estimate": to_amount(request.estimate),
                "request": to_amount(request.request),
                "lease": (escape(lease.session_id), lease.epoch, escape(lease.run_id)),
            },
        )
        if overdue:
            await self._accounts.review(lease.tenant)
        return pb.ReserveResponse(
            verdict=pb.ReserveVerdict.Value(f"RESERVE_VERDICT_{verdict.decode().upper()}"),
            budget=self._accounts.limits.account(refuser) if refuser else None,
        )

    async def Settle(self, request: pb.SettleRequest, caller: Principal) -> pb.SettleResponse:
        id, read = escape(check_id("id", request.id, required=True)), self._accounts.limits.account
        warned, tripped = await self._accounts.script("settle", request.tenant, id=id, cost=to_amount(request.cost))
        return pb.SettleResponse(warned=map(read, warned), tripped=map(read, tripped))


def _names(user: str, agent: str) -> list[str]:
    return [account_name(scope, id) for scope, id in zip(SHARED, (user, agent, ""), strict=True)]
