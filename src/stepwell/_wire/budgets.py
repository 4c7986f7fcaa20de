"""What state and the schedulers must agree on about a budget."""

from stepwell.v1.budget_pb2 import Budget
from stepwell.v1.reservation_pb2 import Cost

NANOS = 10**9

Amount = tuple[int, int]
"""Tokens, and billionths of a dollar."""


def to_nanos(usd: float) -> int:
    """Convert dollars to billionths.

    Money is added and compared in whole billionths of a dollar, so that three times 0.1 fits in 0.3.
    """
    return round(usd * NANOS)


def to_amount(cost: Cost) -> Amount:
    return cost.tokens, to_nanos(cost.usd)


def to_cost(amount: Amount) -> Cost:
    return Cost(tokens=amount[0], usd=amount[1] / NANOS)


def fits(budget: Budget, tokens: int, nanos: int) -> bool:
    """Say whether the budget's limits allow this much in all."""
    over = budget.HasField("tokens") and tokens > budget.tokens
    return not (over or (budget.HasField("usd") and nanos > to_nanos(budget.usd)))
