"""Runs and their events."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto
from typing import Any

from stepwell._client.results import NamedEnum


class RunState(NamedEnum):
    QUEUED = auto()
    RUNNING = auto()
    PAUSED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()


class RunReason(NamedEnum):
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


class RunActivity(NamedEnum):
    SLOT = auto()
    MODEL = auto()
    TOOL = auto()
    RETRY = auto()
    CHILD = auto()
    OVERDUE = auto()


class EventKind(NamedEnum):
    STATE = auto()
    TOKEN = auto()
    STEP = auto()
    UPDATE = auto()
    CUSTOM = auto()
    RESET = auto()
    GAP = auto()
    NOTICE = auto()
    DETAIL = auto()


@dataclass(frozen=True, slots=True)
class Usage:
    steps: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cached_tokens: int
    usd: float
    estimated: bool


@dataclass(frozen=True, slots=True)
class RunError:
    type: str
    message: str
    traceback: str


@dataclass(frozen=True, slots=True)
class Interrupt:
    id: str
    value: Any


@dataclass(frozen=True, slots=True)
class Run:
    """One request to an agent, as it was when it was read."""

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


@dataclass(frozen=True, slots=True)
class Event:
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
