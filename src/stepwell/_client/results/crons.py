"""Crons and their ticks."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto
from typing import Any

from stepwell._client.results import NamedEnum


class IfBusy(NamedEnum):
    """Says what a new run does about one that is in its way."""

    ENQUEUE = auto()
    REJECT = auto()
    INTERRUPT = auto()
    ROLLBACK = auto()
    STEER = auto()


class TickOutcome(NamedEnum):
    """Says what became of a tick.

    It is SKIPPED if an earlier run was in its way, and MISSED if an outage made it too late. RETRYING follows a failure
    that may pass. STOPPED follows a refusal, which has disabled the cron.
    """

    STARTED = auto()
    SKIPPED = auto()
    MISSED = auto()
    RETRYING = auto()
    STOPPED = auto()


@dataclass(frozen=True, slots=True)
class CronTick:
    """Describes one time on a cron's schedule: the run that it started, or the `reason` and `message` of why not."""

    time: datetime
    outcome: TickOutcome | None
    run_id: str
    session: str
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Cron:
    """Describes a schedule, and the run that each of its ticks starts. `Client.create_cron` explains the fields."""

    id: str
    agent: str
    assistant: str
    session: str
    user: str
    schedule: str
    timezone: str
    end_time: datetime | None
    enabled: bool
    metadata: dict[str, Any]
    input: Any
    context: Any
    config: dict[str, Any] | None
    webhook_url: str
    if_busy: IfBusy | None
    keep_sessions: bool
    create_time: datetime
    update_time: datetime
    next_time: datetime | None
    """It is None while the cron is disabled, and once it has no tick left."""
    last_tick: CronTick | None
