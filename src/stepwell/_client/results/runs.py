"""Runs and their events."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto
from typing import Any

from stepwell._client.results import NamedEnum
from stepwell._client.results.versions import VersionChange


class RunState(NamedEnum):
    """Says where a run is in its life.

    SUCCEEDED, FAILED and CANCELLED are final, though a failed run can be retried.
    """

    QUEUED = auto()
    RUNNING = auto()
    PAUSED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()


class RunReason(NamedEnum):
    """Says why a run is paused or has failed.

    A run pauses for INTERRUPT (the graph asked a question), APPROVAL, OUTCOME_UNKNOWN (a write was cut off),
    REQUESTED (by `pause`) or RESTORED (it comes from a backup). BUDGET pauses it or fails it, as the budget says. The
    other reasons are failures.
    """

    INTERRUPT = auto()
    OUTCOME_UNKNOWN = auto()
    REQUESTED = auto()
    ERROR = auto()
    MAX_STEPS = auto()
    TIMEOUT = auto()
    CRASH_LIMIT = auto()
    LOOP = auto()
    BUDGET = auto()
    GUARDRAIL = auto()
    APPROVAL = auto()
    TOOL_ABORT = auto()
    PARENT_FAILED = auto()
    RESTORED = auto()


class RunActivity(NamedEnum):
    """Says what a running run waits for. OVERDUE means that a tool or a node has shown no progress for too long."""

    SLOT = auto()
    MODEL = auto()
    TOOL = auto()
    RETRY = auto()
    CHILD = auto()
    OVERDUE = auto()


class EventKind(NamedEnum):
    """Says what an event reports, and so which of its fields are set. Skip the kinds that you do not know.

    Attributes:
        STATE: The run changed state; see `state` and `reason`.
        TOKEN: A model produced `text`.
        STEP: A model call or a tool call ended.
        UPDATE: A node changed the graph's state, and `data` is what it returned.
        CUSTOM: A node wrote `data` to LangGraph's stream writer.
        RESET: Work is being done again, so discard the tokens of the steps in `data["step_ids"]`.
        GAP: Some events have expired, and are left out.
        NOTICE: A policy has acted, and `data` has its "source" and a "message".
        DETAIL: The HTTP API keeps this for itself.
        NODE: The graph's `node` has started, in a run that was submitted with `node_events`.
    """

    STATE = auto()
    TOKEN = auto()
    STEP = auto()
    UPDATE = auto()
    CUSTOM = auto()
    RESET = auto()
    GAP = auto()
    NOTICE = auto()
    DETAIL = auto()
    NODE = auto()


@dataclass(frozen=True, slots=True)
class Usage:
    """Counts what a run or a step consumed. A step is one model call or one tool call.

    Attributes:
        cached_tokens: The part of the input that the provider read from its cache.
        usd: The cost in US dollars of the calls whose model has a known price.
        estimated: Whether some of the tokens are estimates, because a provider reported none.
    """

    steps: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cached_tokens: int
    usd: float
    estimated: bool


@dataclass(frozen=True, slots=True)
class RunError:
    """Describes the exception that ended a run or a step. An end user gets only its `type`, and a fixed message."""

    type: str
    message: str
    traceback: str


@dataclass(frozen=True, slots=True)
class Interrupt:
    """Holds a question that the graph asked with LangGraph's `interrupt(value)`. `RunHandle.resume` answers it."""

    id: str
    value: Any


@dataclass(frozen=True, slots=True)
class Run:
    """Describes one request to an agent, as it was when it was read.

    Attributes:
        reason: Why the run is paused or has failed.
        activity: What a running run waits for.
        segment: 1 at first, and one more after each resume or retry.
        attempt: 1 at first, and one more after each crash of the scheduler that held the run.
        update_time: When its state last changed.
        interrupts: The questions of a run that is paused for INTERRUPT.
        unknown_call_ids: The tool calls to settle when it is paused for OUTCOME_UNKNOWN.
        output: The graph's output as JSON values, once the run is final or paused. It is None in a list of runs.
        blocked_by_run_id: The run of its session that a queued run waits behind.
        start_time: When a delayed run joins its session's queue.
        deadline_time: When the run fails with TIMEOUT, unless it is final by then.
        paused_child_ids: The child runs whose pause has paused this run.
        trace_id: The W3C id of its trace.
        assistant: The id of the assistant that it named, which is empty for a plain agent.
        assistant_version: The version of that assistant which it keeps to its end.
        version_changes: The times that it went on under another version of its agent, oldest first.
        steer_run_ids: The steers that have yet to join its conversation. Each waits as a queued run.
        next_run_id: The run that answers the steers which it ended too soon to take.
        child_tokens: For a run with no parent, the tokens of all the runs below it, which `usage` leaves out.
        child_usd: Their cost in US dollars.
    """

    id: str
    agent: str
    session: str
    user: str
    state: RunState | None
    reason: RunReason | None
    activity: RunActivity | None
    priority: int
    segment: int
    attempt: int
    create_time: datetime
    update_time: datetime
    usage: Usage
    error: RunError | None
    interrupts: list[Interrupt]
    unknown_call_ids: list[str]
    output: Any
    blocked_by_run_id: str
    agent_version: str
    start_time: datetime | None
    deadline_time: datetime | None
    parent_run_id: str
    child_run_ids: list[str]
    paused_child_ids: list[str]
    trace_id: str
    assistant: str
    assistant_version: int
    version_changes: list[VersionChange]
    steer_run_ids: list[str]
    next_run_id: str
    child_tokens: int
    child_usd: float


@dataclass(frozen=True, slots=True)
class Event:
    """Represents one entry of a run's event log. Its `kind` says which of the other fields are set.

    Attributes:
        sequence: Its place in the log, from 1. Pass it to `events(after=...)` to continue from it.
        namespace: The path to the subgraph that made it, which is empty for the root graph.
        step_id: For TOKEN and STEP, the step's id in the trace.
    """

    sequence: int
    segment: int
    attempt: int
    namespace: list[str]
    kind: EventKind | None
    node: str
    text: str
    step_id: str
    data: Any
    state: RunState | None
    reason: RunReason | None
