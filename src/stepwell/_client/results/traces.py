"""What a run did."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import auto
from typing import Any

from stepwell._client.results import NamedEnum
from stepwell._client.results.runs import Run, RunError, RunReason, RunState, Usage


class StepKind(NamedEnum):
    MODEL = auto()
    TOOL = auto()


class Content(NamedEnum):
    FULL = auto()
    REDACTED = auto()
    OFF = auto()
    EXPIRED = auto()


@dataclass(frozen=True, slots=True)
class Step:
    """One model call or one tool call."""

    id: str
    kind: StepKind | None
    name: str
    node: str
    namespace: list[str]
    segment: int
    attempt: int
    start_time: datetime
    duration: timedelta
    input: Any
    output: Any
    usage: Usage
    error: RunError | None
    replayed: bool
    call_id: str
    parent_step_id: str
    wait: timedelta
    try_number: int
    reasoning: str
    content: Content | None


@dataclass(frozen=True, slots=True)
class Decision:
    """What a policy did, and why."""

    create_time: datetime
    source: str
    message: str
    step_id: str


@dataclass(frozen=True, slots=True)
class Phase:
    """A stretch of a run's life in one state. It lasts until the next begins."""

    state: RunState | None
    reason: RunReason | None
    start_time: datetime
    attempt: int


@dataclass(frozen=True, slots=True)
class Trace:
    run: Run
    steps: list[Step]
    missing_steps: int
    children: list["Trace"]
    decisions: list[Decision]
    phases: list[Phase]
