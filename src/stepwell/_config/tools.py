"""A tool's policy, which holds alike whether a graph defines the tool or the gateway hosts it."""

import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, ByteSize, Field, PositiveInt, model_validator

from stepwell._config.hosted import ToolSource
from stepwell._config.section import AnyCase, Priority, Section
from stepwell._config.units import Duration, parse_duration
from stepwell._wire.user_json import MAX_BYTES


class Rate(NamedTuple):
    """Allows so many starts in so many seconds."""

    starts: PositiveInt
    seconds: Duration


def parse_rate(value: object) -> object:
    if isinstance(value, list | tuple):
        return value
    match = re.fullmatch(r"([1-9]\d{0,5}) ?/ ?(\d*)(s|m|h|d)(?:ec|econd|in|inute|our|ay)?", str(value).strip().lower())
    if not match or not int(match[2] or 1):
        raise ValueError(f'{value!r} is not a rate; write one such as "5/s", "100/m" or "20/10s"')
    return Rate(int(match[1]), parse_duration(f"{match[2] or 1}{match[3]}"))


class BreakerSettings(Section):
    """Configures a tool's circuit breaker, which refuses calls for `cooldown` after `failures` in a row."""

    failures: PositiveInt = 5
    cooldown: Duration = 30.0


class ToolPolicy(Section):
    """Holds the keys of a [tools.NAME] table that say how a tool's calls are admitted, retried and cut to size."""

    effect: Annotated[Literal["read", "idempotent", "write", "local"], AnyCase] | None = None
    on_unknown: Annotated[Literal["pause", "tell_model"], AnyCase] = "pause"
    priority: Priority = 0
    polls: bool = False

    agents: list[str] | None = None
    tenants: list[str] | None = None
    roles: list[Annotated[str, AnyCase]] | None = None
    end_users: bool = False
    approval: bool = False
    approval_timeout: Duration | None = None
    repair_model: str | None = None

    timeout: Duration | None = None
    max_concurrency: PositiveInt | None = None
    max_waiting: Annotated[int, Field(ge=0)] = 1000
    rate: Annotated[Rate, BeforeValidator(parse_rate)] | None = None
    burst: Annotated[int, Field(ge=0)] = 0
    breaker: BreakerSettings | None = None

    retries: Annotated[int, Field(ge=0, le=20)] = 0
    backoff: Duration = 0.5
    on_failure: Annotated[Literal["raise", "skip", "abort"], AnyCase] | None = None
    fallback_tool: str | None = None
    fallback_value: str | None = None
    cache: Duration | None = None

    template: str | None = None
    max_result: Annotated[ByteSize, Field(ge=1024, le=MAX_BYTES)] = ByteSize(256 * 2**10)

    @property
    def needs_permit(self) -> bool:
        return bool(self.max_concurrency or self.rate or self.breaker)

    @property
    def is_guarded(self) -> bool:
        """Say whether some calls of it must not run."""
        return self.approval or (self.agents, self.tenants, self.roles) != (None, None, None)

    @property
    def needs_gateway(self) -> bool:
        """Say whether it has a setting that only a journalled call can honour."""
        return bool(
            self.is_guarded
            or self.needs_permit
            or self.timeout
            or self.template
            or "max_result" in self.model_fields_set
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.cache and self.effect != "read":
            raise ValueError('only a tool with effect = "read" can have a cache')
        if self.burst and not self.rate:
            raise ValueError("a burst needs a rate")
        if self.approval_timeout and not (self.approval or self.repair_model):
            raise ValueError("approval_timeout needs approval = true")
        if self.effect == "local" and self.needs_gateway:
            raise ValueError('a "local" tool bypasses the gateway, so limits and approvals need another effect')
        return self


class ToolSettings(ToolPolicy, ToolSource):
    """Holds a whole [tools.NAME] table: a tool's policy and, if the gateway hosts it, its source."""


DEFAULT_POLICY = ToolPolicy()


def check_fallbacks(tools: dict[str, ToolSettings]) -> dict[str, ToolSettings]:
    for name in tools:
        chain = [name]
        while chain[-1] in tools and (fallback := tools[chain[-1]].fallback_tool):
            if fallback in chain:
                raise ValueError(f"the fallbacks go in a circle: {' > '.join([*chain, fallback])}")
            chain.append(fallback)
    return tools
