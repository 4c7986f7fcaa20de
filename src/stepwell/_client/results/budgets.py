"""Limits, and what has been spent."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto

from stepwell._client.results import NamedEnum


class BudgetScope(NamedEnum):
    RUN = auto()
    SESSION = auto()
    USER = auto()
    AGENT = auto()
    TENANT = auto()


class BudgetPeriod(NamedEnum):
    HOUR = auto()
    DAY = auto()
    MONTH = auto()
    TOTAL = auto()


class OnLimit(NamedEnum):
    FAIL = auto()
    PAUSE = auto()


@dataclass(frozen=True, slots=True)
class Budget:
    """A limit on what model calls may spend, as it was when it was read."""

    scope: BudgetScope | None
    id: str
    tokens: int | None
    usd: float | None
    per: BudgetPeriod | None
    on_limit: OnLimit | None
    warn_at: float
    spent_tokens: int
    spent_usd: float
    reserved_tokens: int
    reserved_usd: float
    overridden: bool
    breaker_close_time: datetime | None


@dataclass(frozen=True, slots=True)
class UsageRow:
    day: str
    tenant: str
    user: str
    agent: str
    session: str
    run: str
    model: str
    tool: str
    model_calls: int
    tool_calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    total_tokens: int
    estimated_calls: int
    unpriced_calls: int
    usd: float
