"""Stepwell's SDK. `Client` and `AsyncClient` start, follow and steer runs; `stepwell.errors` has what they raise."""

from stepwell._client.blocking import Client, RunHandle, SessionHandle
from stepwell._client.client import AsyncClient
from stepwell._client.results import (
    Attribute,
    Checkpoint,
    Event,
    EventKind,
    GraphState,
    Interrupt,
    Ring,
    RingMember,
    Run,
    RunActivity,
    RunError,
    RunReason,
    RunState,
    Session,
    Step,
    StepKind,
    ToolCall,
    ToolCallState,
    ToolEffect,
    Trace,
    Usage,
)
from stepwell._client.runs import AsyncRunHandle
from stepwell._client.sessions import AsyncSessionHandle
from stepwell.errors import StepwellError

__all__ = [
    "AsyncClient",
    "AsyncRunHandle",
    "AsyncSessionHandle",
    "Attribute",
    "Checkpoint",
    "Client",
    "Event",
    "EventKind",
    "GraphState",
    "Interrupt",
    "Ring",
    "RingMember",
    "Run",
    "RunActivity",
    "RunError",
    "RunHandle",
    "RunReason",
    "RunState",
    "Session",
    "SessionHandle",
    "Step",
    "StepKind",
    "StepwellError",
    "ToolCall",
    "ToolCallState",
    "ToolEffect",
    "Trace",
    "Usage",
]
