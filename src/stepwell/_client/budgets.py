"""The client's calls about budgets and usage."""

from collections.abc import AsyncGenerator, Sequence
from datetime import date

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_enum
from stepwell._client.results.budgets import Budget, UsageRow
from stepwell.errors import InvalidArgument
from stepwell.v1 import budget_pb2, usage_pb2


class BudgetMethods:
    """Gives the client its methods for budgets and usage."""

    _connection: Connection

    async def usage(
        self,
        by: str | Sequence[str] = (),
        *,
        since: date | str | None = None,
        until: date | str | None = None,
        user: str | None = None,
        agent: str | None = None,
        session: str | None = None,
    ) -> AsyncGenerator[UsageRow, None]:
        """Yield the totals of calls, tokens and dollars, from the day `since` to the day `until` in UTC, both included.

        There is a row for each combination of the keys in `by`: "day", "tenant", "user", "agent", "session", "run",
        "model" and "tool". With none, there is one row. `user`, `agent` and `session` narrow what is counted.
        """
        keys = [to_enum("by", usage_pb2.UsageKey, key) for key in ([by] if isinstance(by, str) else by)]
        request = usage_pb2.ListUsageRequest(
            by=keys, since=str(since or ""), until=str(until or ""), user_id=user, agent=agent, session_id=session
        )
        async for page in self._connection.pages(request, usage_pb2.ListUsageResponse):
            for row in page.rows:
                yield decode(UsageRow, row)

    async def budget(self, scope: str, id: str = "") -> Budget:
        """Return the budget of a "run", a "session", a "user", an "agent" or the "tenant", which needs no id."""
        request = budget_pb2.GetBudgetRequest(scope=to_enum("the scope", budget_pb2.BudgetScope, scope), id=id)
        return decode(Budget, (await self._connection.call(request, budget_pb2.GetBudgetResponse)).budget)

    async def budgets(self) -> AsyncGenerator[Budget, None]:
        """Yield the budgets of the tenant, its agents and its users that have been used or set."""
        async for page in self._connection.pages(budget_pb2.ListBudgetsRequest(), budget_pb2.ListBudgetsResponse):
            for budget in page.budgets:
                yield decode(Budget, budget)

    async def set_budget(
        self,
        scope: str,
        id: str = "",
        *,
        tokens: int | None = None,
        usd: float | None = None,
        per: str | None = None,
        on_limit: str | None = None,
        clear: bool = False,
    ) -> Budget:
        """Change one budget, and resume the runs that are paused on it and now have room.

        What is not given stays as it is; with `clear`, it goes back to what the config says. `per` is "hour", "day",
        "month" or "total", and `on_limit` is "fail" or "pause".
        """
        if tokens is not None and not (isinstance(tokens, int) and 0 <= tokens < 2**63):
            raise InvalidArgument(f"tokens is {tokens!r:.80}; give a whole number, from 0")
        request = budget_pb2.SetBudgetRequest(
            scope=to_enum("the scope", budget_pb2.BudgetScope, scope),
            id=id,
            tokens=tokens,
            usd=usd,
            per=to_enum("per", budget_pb2.BudgetPeriod, per),
            on_limit=to_enum("on_limit", budget_pb2.OnLimit, on_limit),
            clear=clear,
        )
        return decode(Budget, (await self._connection.call(request, budget_pb2.SetBudgetResponse)).budget)

    async def reset_breaker(self, scope: str, id: str) -> Budget:
        """Close the cost breaker of a "user" or an "agent", so that its new runs are accepted again."""
        request = budget_pb2.ResetBreakerRequest(scope=to_enum("the scope", budget_pb2.BudgetScope, scope), id=id)
        return decode(Budget, (await self._connection.call(request, budget_pb2.ResetBreakerResponse)).budget)
