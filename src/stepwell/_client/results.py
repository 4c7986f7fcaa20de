"""What the SDK returns. Each class mirrors the message or enum of its name in `protos/`, which explains its fields.

An enum field is None when it is unspecified, or holds a value that is newer than this SDK.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum, auto
from typing import Any


class _Named(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name


class RunState(_Named):
    QUEUED = auto()
    RUNNING = auto()
    PAUSED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()


class RunReason(_Named):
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


class RunActivity(_Named):
    SLOT = auto()
    MODEL = auto()
    TOOL = auto()
    RETRY = auto()
    CHILD = auto()


class EventKind(_Named):
    STATE = auto()
    TOKEN = auto()
    STEP = auto()
    UPDATE = auto()
    CUSTOM = auto()
    RESET = auto()
    GAP = auto()
    NOTICE = auto()
    DETAIL = auto()


class StepKind(_Named):
    MODEL = auto()
    TOOL = auto()


class Content(_Named):
    FULL = auto()
    REDACTED = auto()
    OFF = auto()
    EXPIRED = auto()


class ToolEffect(_Named):
    READ = auto()
    IDEMPOTENT = auto()
    WRITE = auto()


class ToolCallState(_Named):
    RUNNING = auto()
    FINISHED = auto()
    FAILED = auto()
    SUSPENDED = auto()
    UNKNOWN = auto()
    HELD = auto()
    AWAITING_APPROVAL = auto()


class ApprovalState(_Named):
    PENDING = auto()
    APPROVED = auto()
    REJECTED = auto()
    EXPIRED = auto()
    VOID = auto()


class BudgetScope(_Named):
    RUN = auto()
    SESSION = auto()
    USER = auto()
    AGENT = auto()
    TENANT = auto()


class BudgetPeriod(_Named):
    HOUR = auto()
    DAY = auto()
    MONTH = auto()
    TOTAL = auto()


class OnLimit(_Named):
    FAIL = auto()
    PAUSE = auto()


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


@dataclass(frozen=True, slots=True)
class Approval:
    state: ApprovalState | None
    agent: str
    session: str
    user: str
    expire_time: datetime | None
    decide_time: datetime | None
    decided_by: str
    comment: str
    edited_arguments: Any


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    run_id: str
    tool: str
    arguments: Any
    effect: ToolEffect | None
    state: ToolCallState | None
    create_time: datetime
    approval: Approval | None


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    input_schema: Any
    effect: ToolEffect | None
    source: str


@dataclass(frozen=True, slots=True)
class ToolReply:
    """What to tell the model of a call from outside a run. `call` is None if it was refused before it began."""

    call: ToolCall | None
    text: str
    is_error: bool


@dataclass(frozen=True, slots=True)
class RingMember:
    name: str
    address: str
    agents: dict[str, str]
    partitions: list[int]
    runs: int
    draining: bool


@dataclass(frozen=True, slots=True)
class Ring:
    members: list[RingMember]
    session_owner: str


@dataclass(frozen=True, slots=True)
class Attribute:
    value: Any
    pinned: bool


@dataclass(frozen=True, slots=True)
class Session:
    """One conversation, as it was when it was read."""

    id: str
    agent: str
    user: str
    create_time: datetime
    attributes: dict[str, Attribute]
    active_run_id: str
    checkpoint_bytes: int
    last_run_id: str


@dataclass(frozen=True, slots=True)
class Checkpoint:
    id: str
    parent_id: str
    run_id: str
    create_time: datetime
    step: int
    source: str


@dataclass(frozen=True, slots=True)
class GraphState:
    checkpoint: Checkpoint | None
    values: Any
    next_nodes: list[str]
    later_writes: list[ToolCall]


@dataclass(frozen=True, slots=True)
class Budget:
    """A limit on what model calls may spend, as it was when it was read."""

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
