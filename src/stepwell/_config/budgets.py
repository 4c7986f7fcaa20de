"""The settings of budgets and prices. docs/guides/budgets.md describes them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stepwell._config.section import AnyCase, Section
from stepwell._config.units import Duration

MAX_TOKENS, MAX_USD = 10**15, 10**9

Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
Dollars = Annotated[float, Field(ge=0, le=MAX_USD)]


class BreakerSettings(Section):
    """Configures a cost breaker, which refuses new runs for `cooldown` once one `window` has spent too much."""

    tokens: Tokens | None = None
    usd: Dollars | None = None
    window: Duration = 300.0
    cooldown: Duration = 900.0

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.tokens is None and self.usd is None:
            raise ValueError("a breaker needs the most that one window may spend; add tokens or usd")
        return self


class LimitSettings(Section):
    """Configures a budget's limits, and what happens to a run that reaches them."""

    tokens: Tokens | None = None
    usd: Dollars | None = None
    warn_at: Annotated[float, Field(gt=0, le=1)] = 0.8
    on_limit: Annotated[Literal["fail", "pause"], AnyCase] = "fail"


class RunLimitSettings(LimitSettings):
    """Configures a run's budget, which alone has a limit by default."""

    tokens: Tokens | None = 50_000_000


class PeriodicLimitSettings(LimitSettings):
    """Configures a budget whose count can start again each hour, day or month."""

    per: Annotated[Literal["hour", "day", "month", "total"], AnyCase] = "total"


class BreakerLimitSettings(PeriodicLimitSettings):
    """Configures a periodic budget that can also have a cost breaker."""

    breaker: BreakerSettings | None = None


class BudgetsSettings(Section):
    """Holds `[budgets]`, with one budget for each scope."""

    run: RunLimitSettings = RunLimitSettings()
    session: LimitSettings = LimitSettings()
    user: BreakerLimitSettings = BreakerLimitSettings()
    agent: BreakerLimitSettings = BreakerLimitSettings()
    tenant: PeriodicLimitSettings = PeriodicLimitSettings()
    reply_allowance: Tokens = 1000


class PriceSettings(Section):
    """Holds a model's prices, in US dollars for a million tokens or a thousand searches."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None
    web_searches: Dollars | None = None
