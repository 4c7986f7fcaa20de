"""Stepwell's SDK. `Client` and `AsyncClient` start, follow and steer runs; `stepwell.errors` has what they raise."""

from stepwell._client.blocking import Client, RunHandle, SessionHandle
from stepwell._client.client import AsyncClient
from stepwell._client.results.assistants import Assistant, AssistantGraph, GraphEdge, GraphNode, GraphShape
from stepwell._client.results.budgets import Budget, BudgetPeriod, BudgetScope, OnLimit, UsageRow
from stepwell._client.results.crons import Cron, CronTick, IfBusy, TickOutcome
from stepwell._client.results.items import IndexFailure, IndexProgress, Item
from stepwell._client.results.keys import ApiKey, Role
from stepwell._client.results.ring import Ring, RingMember
from stepwell._client.results.runs import (
    Event,
    EventKind,
    Interrupt,
    Run,
    RunActivity,
    RunError,
    RunReason,
    RunState,
    Usage,
)
from stepwell._client.results.sessions import (
    Attribute,
    Checkpoint,
    GraphState,
    Session,
    SessionStatus,
    SessionStorage,
    StorageUse,
    Ttl,
    TtlStrategy,
)
from stepwell._client.results.tools import (
    Approval,
    ApprovalState,
    Settlement,
    Tool,
    ToolCall,
    ToolCallState,
    ToolEffect,
    ToolReply,
)
from stepwell._client.results.traces import Content, Decision, Phase, Step, StepKind, Trace
from stepwell._client.results.users import Erasure
from stepwell._client.results.versions import AgentVersion, VersionChange, VersionState
from stepwell._client.results.webhooks import Webhook
from stepwell._client.runs import AsyncRunHandle
from stepwell._client.sessions import AsyncSessionHandle
from stepwell._wire.tls import Tls
from stepwell.errors import StepwellError

__all__ = [
    "AgentVersion",
    "ApiKey",
    "Approval",
    "ApprovalState",
    "Assistant",
    "AssistantGraph",
    "AsyncClient",
    "AsyncRunHandle",
    "AsyncSessionHandle",
    "Attribute",
    "Budget",
    "BudgetPeriod",
    "BudgetScope",
    "Checkpoint",
    "Client",
    "Content",
    "Cron",
    "CronTick",
    "Decision",
    "Erasure",
    "Event",
    "EventKind",
    "GraphEdge",
    "GraphNode",
    "GraphShape",
    "GraphState",
    "IfBusy",
    "IndexFailure",
    "IndexProgress",
    "Interrupt",
    "Item",
    "OnLimit",
    "Phase",
    "Ring",
    "RingMember",
    "Role",
    "Run",
    "RunActivity",
    "RunError",
    "RunHandle",
    "RunReason",
    "RunState",
    "Session",
    "SessionHandle",
    "SessionStatus",
    "SessionStorage",
    "Settlement",
    "Step",
    "StepKind",
    "StepwellError",
    "StorageUse",
    "TickOutcome",
    "Tls",
    "Tool",
    "ToolCall",
    "ToolCallState",
    "ToolEffect",
    "ToolReply",
    "Trace",
    "Ttl",
    "TtlStrategy",
    "Usage",
    "UsageRow",
    "VersionChange",
    "VersionState",
    "Webhook",
]
