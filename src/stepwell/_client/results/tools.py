"""Hosted tools, journalled calls and their approvals."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto
from typing import Any

from stepwell._client.results import NamedEnum


class ToolEffect(NamedEnum):
    READ = auto()
    IDEMPOTENT = auto()
    WRITE = auto()


class ToolCallState(NamedEnum):
    RUNNING = auto()
    FINISHED = auto()
    FAILED = auto()
    SUSPENDED = auto()
    UNKNOWN = auto()
    HELD = auto()
    AWAITING_APPROVAL = auto()


class ApprovalState(NamedEnum):
    PENDING = auto()
    APPROVED = auto()
    REJECTED = auto()
    EXPIRED = auto()
    VOID = auto()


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
    may_repeat: bool
    """It was asked for only because the session went back past an earlier call of the tool."""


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
