"""Undelivered webhooks."""

from dataclasses import dataclass
from datetime import datetime

from stepwell._client.results.runs import RunReason, RunState


@dataclass(frozen=True, slots=True)
class Webhook:
    id: str
    url: str
    """Empty for the config's `webhooks.url`."""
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
    """None once Stepwell has given up."""
