"""Budgets, put into words."""

import math
import shlex

from stepwell._wire.names import name_of
from stepwell.v1 import budget_pb2 as pb
from stepwell.v1.reservation_pb2 import Cost

_PERIODS = {pb.BUDGET_PERIOD_HOUR: " this hour", pb.BUDGET_PERIOD_DAY: " today", pb.BUDGET_PERIOD_MONTH: " this month"}


def scope_of(budget: pb.Budget) -> str:
    return name_of(pb.BudgetScope.DESCRIPTOR, budget.scope).lower()


def owner_of(budget: pb.Budget) -> str:
    if budget.id:
        return f"{scope_of(budget)} {budget.id!r}"
    return "the tenant" if budget.scope == pb.BUDGET_SCOPE_TENANT else "the anonymous user"


def balance_of(budget: pb.Budget) -> str:
    parts = [f"{budget.spent_tokens:,} of {budget.tokens:,} tokens"] if budget.HasField("tokens") else []
    parts += [f"{_dollars(budget.spent_usd)} of {_dollars(budget.usd)}"] if budget.HasField("usd") else []
    return f"{owner_of(budget)} has spent {' and '.join(parts)}{_PERIODS.get(budget.per, '')}"


def shortfall_of(budget: pb.Budget, need: Cost, reply_tokens: int) -> str:
    held = f", other calls hold {_amount(budget, budget.reserved_tokens, budget.reserved_usd)}"
    return (
        f"{balance_of(budget)}{held if budget.reserved_tokens else ''}, and the next model call needs "
        f"{_amount(budget, need.tokens, need.usd)}, counting {reply_tokens:,} tokens of reply; "
        f"raise the limit with `{_command_that_makes_room(budget, need)}`"
    )


def _command_that_makes_room(budget: pb.Budget, need: Cost) -> str:
    """Each limit that is short becomes twice what the call needs it to be."""
    limits = []
    if (
        budget.HasField("tokens")
        and (tokens := budget.spent_tokens + budget.reserved_tokens + need.tokens) > budget.tokens
    ):
        limits += ["--tokens", str(2 * tokens)]
    if budget.HasField("usd") and (usd := budget.spent_usd + budget.reserved_usd + need.usd) >= budget.usd:
        limits += ["--usd", f"{max(math.ceil(200 * usd), 1) / 100:.2f}"]
    owner = [] if budget.scope == pb.BUDGET_SCOPE_TENANT else [budget.id]
    words = [*limits, "--", *owner] if budget.id.startswith("-") else [*owner, *limits]
    return shlex.join(["stepwell", "budgets", "set", scope_of(budget), *words])


def _amount(budget: pb.Budget, tokens: int, usd: float) -> str:
    return f"{tokens:,} tokens" + (f" ({_dollars(usd)})" if budget.HasField("usd") else "")


def _dollars(usd: float) -> str:
    whole, _, fraction = f"{usd:,.6f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"
