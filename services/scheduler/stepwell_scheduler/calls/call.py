"""One model call or tool call, as the links of a chain see it."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, STEP_KIND_TOOL, Step, StepKind

if TYPE_CHECKING:
    from stepwell_scheduler.runs.scope import Scope

SCOPE: ContextVar["Scope | None"] = ContextVar("stepwell_scope", default=None)
SCOPE_KEY = "__stepwell_scope"
"""Where a run's config holds its scope, for a tool that is called on a thread that lacks the run's context."""
PARENT: ContextVar["Call | None"] = ContextVar("stepwell_call", default=None)

Effect = Literal["read", "idempotent", "write", "local"]
Next = Callable[[], Awaitable[Any]]
C = TypeVar("C", bound="Call")


def task_of_step(id: str) -> str:
    """A step's id starts as its task's does, so that recovery can tell whose tokens it was streaming."""
    return id.replace("-", "")[:10]


class Call:
    def __init__(self, scope: "Scope", kind: StepKind.ValueType, name: str, config: RunnableConfig, input: Any) -> None:
        self.scope = scope
        self.input = input
        self.parent = PARENT.get()
        self.where: dict[str, Any] = config.get("configurable", {})
        self.priority = 0
        self.needs_slot = True
        self.holds_slot = False
        *namespace, task = self.where.get("checkpoint_ns", "").split("|")
        self.task_id: str = self.where.get("__pregel_task_id") or task.partition(":")[2]
        self.step: Step = Step(
            id=task_of_step(self.task_id) + secrets.token_hex(3),
            kind=kind,
            name=name,
            node=config.get("metadata", {}).get("langgraph_node", ""),
            namespace=namespace,
            parent_step_id=self.parent.step.id if self.parent else "",
        )

    def ancestors(self) -> list["Call"]:
        return [self.parent, *self.parent.ancestors()] if self.parent else []

    def output(self, result: Any) -> Any:
        """What the trace shows of the value that the call returned."""
        return result


class ModelCall(Call):
    def __init__(self, scope: "Scope", name: str, config: RunnableConfig, messages: list[BaseMessage]) -> None:
        super().__init__(scope, STEP_KIND_MODEL, name, config, messages)
        self.priority = scope.agent.settings.model_priority
        self.silent = False
        """The graph has asked for this reply not to be streamed."""
        self.streamed = 0
        """How many characters have come so far."""
        self.replies: list[BaseMessage] = []

    def token(self, text: str) -> None:
        if text and not self.silent:
            self.scope.recorder.token(self.step, text, first=not self.streamed)
        self.streamed += len(text)

    def output(self, result: Any) -> Any:
        return self.replies[0] if len(self.replies) == 1 else self.replies


class ToolCall(Call):
    def __init__(self, scope: "Scope", tool: Any, config: RunnableConfig, arguments: Any, effect: Effect) -> None:
        super().__init__(scope, STEP_KIND_TOOL, tool.name, config, arguments)
        self.tool = tool
        self.effect = effect
        self.needs_slot = effect != "local"
        self.model_call_id: str | None = None
        self.extra_config: dict[str, Any] = {}
        """What links add to the `configurable` that the tool gets."""


Link = Callable[[C, Next], Awaitable[Any]]


def run_chain(links: Sequence[Link[C]], call: C, last: Next) -> Awaitable[Any]:
    def from_link(index: int) -> Awaitable[Any]:
        return links[index](call, lambda: from_link(index + 1)) if index < len(links) else last()

    return from_link(0)
