"""What state and the schedulers must agree on about a budget."""

from stepwell.v1.budget_pb2 import Budget

NANOS = 10**9


def to_nanos(usd: float) -> int:
    """Money is added and compared in whole billionths of a dollar, so that three times 0.1 fits in 0.3."""
    return round(usd * NANOS)


def fits(budget: Budget, tokens: int, nanos: int) -> bool:
    """Whether the budget's limits allow this much in all."""
    over = budget.HasField("tokens") and tokens > budget.tokens
    return not (over or (budget.HasField("usd") and nanos > to_nanos(budget.usd)))
