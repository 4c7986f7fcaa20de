"""Limits, and what has been spent."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto

from stepwell._client.results import NamedEnum


class BudgetScope(NamedEnum):
    """Says whose spending a budget limits."""

    RUN = auto()
    SESSION = auto()
    USER = auto()
    AGENT = auto()
    TENANT = auto()


class BudgetPeriod(NamedEnum):
    """Names the calendar period, in UTC, after which a budget's count starts again. With TOTAL it never does."""

    HOUR = auto()
    DAY = auto()
    MONTH = auto()
    TOTAL = auto()


class OnLimit(NamedEnum):
    """Says whether a run fails or pauses when its next model call does not fit in a budget."""

    FAIL = auto()
    PAUSE = auto()


@dataclass(frozen=True, slots=True)
class Budget:
    """Describes a limit on what model calls may spend, and what had been spent when it was read.

    Attributes:
        id: Whose budget it is. It is empty for the tenant, and for the runs that have no user.
        tokens: The limit in tokens, or None for no limit.
        usd: The limit in US dollars, or None for no limit.
        warn_at: The share of a limit at which a warning is given.
        spent_tokens: What this period has used, as is `spent_usd`.
        reserved_tokens: What is set aside for calls under way, as is `reserved_usd`.
        overridden: Whether `set_budget` has changed it from what the config says.
        breaker_close_time: When the cost breaker will accept new runs again, or None if it does now.
    """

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
    """Holds the totals for one combination of the keys given to `Client.usage`. The other keys are empty.

    Attributes:
        cached_tokens: The part of the input that providers read from their caches.
        estimated_calls: How many model calls have estimated tokens, because their provider reported none.
        unpriced_calls: How many model calls `usd` leaves out, because their model has no known price.
    """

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
