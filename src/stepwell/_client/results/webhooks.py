"""Undelivered webhooks."""

from dataclasses import dataclass
from datetime import datetime

from stepwell._client.results.runs import RunReason, RunState


@dataclass(frozen=True, slots=True)
class Webhook:
    """Describes an undelivered notice that a run has paused or ended.

    `state` and `reason` are what the run became. `failures` counts the tries that failed, and `error` explains the
    last.
    """

    id: str
    url: str
    """It is empty for the config's `webhooks.url`."""
    run_id: str
    segment: int
    session: str
    agent: str
    state: RunState | None
    reason: RunReason | None
    create_time: datetime
    failures: int
    error: str
    retry_time: datetime | None
    """When it is next tried, or None once Stepwell has given up."""
