"""Hosted tools, journalled calls and their approvals."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto
from typing import Any

from stepwell._client.results import NamedEnum


class ToolEffect(NamedEnum):
    """Says whether a tool is safe to run again after a crash.

    READ changes nothing. IDEMPOTENT may run twice under one idempotency key. WRITE must not run twice.
    """

    READ = auto()
    IDEMPOTENT = auto()
    WRITE = auto()


class ToolCallState(NamedEnum):
    """Says how far a tool call has got, as the journal records it.

    Attributes:
        SUSPENDED: It will be entered again, for example because it called `interrupt()`.
        UNKNOWN: It began, and its end was never seen. `RunHandle.settle` says what became of it.
        HELD: It has not run, because its node made a different write before a restart. It too must be settled.
        AWAITING_APPROVAL: It waits for `RunHandle.approve` or `RunHandle.reject`.
    """

    RUNNING = auto()
    FINISHED = auto()
    FAILED = auto()
    SUSPENDED = auto()
    UNKNOWN = auto()
    HELD = auto()
    AWAITING_APPROVAL = auto()


class ApprovalState(NamedEnum):
    """Says what became of a request for approval.

    EXPIRED counts as a rejection, and VOID means that the run ended first.
    """

    PENDING = auto()
    APPROVED = auto()
    REJECTED = auto()
    EXPIRED = auto()
    VOID = auto()


@dataclass(frozen=True, slots=True)
class Approval:
    """Records that a tool call needed a person's approval, and the decision once there is one.

    `agent`, `session` and `user` say whose call it is. `edited_arguments` are those that the approver put in place of
    the model's, or None.
    """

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
    asked_version: str
    """The version of the agent that asked."""
    changed_version: str
    """Set if another version has run the call, or would run it now: the code has changed since the request."""


@dataclass(frozen=True, slots=True)
class Settlement:
    """Records who said what became of a call. Its `verdict` is "result", "error" or "run_again"."""

    verdict: str
    settled_by: str
    settle_time: datetime


@dataclass(frozen=True, slots=True)
class ToolCall:
    """Describes one call of a tool, as the journal records it. Its `id` is also the tool's idempotency key."""

    id: str
    run_id: str
    tool: str
    arguments: Any
    effect: ToolEffect | None
    state: ToolCallState | None
    create_time: datetime
    approval: Approval | None
    settlement: Settlement | None = None


@dataclass(frozen=True, slots=True)
class Tool:
    """Describes a tool that the gateway hosts. Its `source` is "python", "http", "mcp" or "provider"."""

    name: str
    description: str
    input_schema: Any
    effect: ToolEffect | None
    source: str


@dataclass(frozen=True, slots=True)
class ToolReply:
    """Holds the answer of `Client.call_tool`.

    `text` is what to tell the model: the result or, with `is_error`, why there is none. `call` is None if the call was
    refused before it began.
    """

    call: ToolCall | None
    text: str
    is_error: bool
