"""What a run did."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import auto
from typing import Any

from stepwell._client.results import NamedEnum
from stepwell._client.results.runs import Run, RunError, RunReason, RunState, Usage


class StepKind(NamedEnum):
    """Says whether a step called a model or a tool."""

    MODEL = auto()
    TOOL = auto()


class Content(NamedEnum):
    """Says how much of a step's input, output and reasoning the trace holds.

    It holds nothing with OFF, when capture was turned off, and with EXPIRED, when they have passed their retention.
    """

    FULL = auto()
    REDACTED = auto()
    OFF = auto()
    EXPIRED = auto()


@dataclass(frozen=True, slots=True)
class Step:
    """Records one model call or one tool call of a run.

    Attributes:
        name: The model's or the tool's name.
        start_time: When the graph asked for it. It then spent `wait` waiting, and `duration` working.
        input: The messages that the model saw, or the tool's arguments.
        output: The model's reply or the tool's result, or None if the call did not return.
        replayed: Whether a stored result or reply was used, so that the tool or the model was not called again.
        call_id: A tool call's id in the journal.
        parent_step_id: The step inside which this one ran, such as the tool that called a model.
        try_number: 1 at first. Each further try at the same call is a step of its own.
        verdict: Why a tool call has no result of its own: "rejected", "expired" or "settled". Otherwise it is empty.
    """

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
    verdict: str


@dataclass(frozen=True, slots=True)
class Decision:
    """Records what a policy did to a run, and why. `source` names the policy, such as "budget" or "guardrail"."""

    create_time: datetime
    source: str
    message: str
    step_id: str


@dataclass(frozen=True, slots=True)
class Phase:
    """Records that a run entered a state. The phase lasts until the next one begins."""

    state: RunState | None
    reason: RunReason | None
    start_time: datetime
    attempt: int


@dataclass(frozen=True, slots=True)
class Trace:
    """Holds all that a run did: its steps, its policies' decisions, its changes of state and its children's traces.

    `missing_steps` counts the records that the observer has yet to receive, or has lost in a long outage.
    `expired_steps` counts those that have passed `retention.traces`.
    """

    run: Run
    steps: list[Step]
    missing_steps: int
    children: list["Trace"]
    decisions: list[Decision]
    phases: list[Phase]
    expired_steps: int = 0
