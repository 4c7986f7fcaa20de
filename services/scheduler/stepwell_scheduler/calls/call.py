"""One model call or tool call, as the links of a chain see it."""

import functools
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from langchain_core.messages import BaseMessage, ToolCallChunk, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_TASK_ID

from stepwell._config.tools import DEFAULT_POLICY, ToolPolicy
from stepwell.tools import ToolError
from stepwell.v1.run_pb2 import EVENT_KIND_RESET
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, STEP_KIND_TOOL, Step, StepKind
from stepwell_scheduler.concurrency.bridge import is_blocking

if TYPE_CHECKING:
    from stepwell_scheduler.concurrency.slot_pool import SlotPool
    from stepwell_scheduler.context.run_context import Scope

SCOPE: ContextVar["Scope | None"] = ContextVar("stepwell_scope", default=None)
SCOPE_KEY = "__stepwell_scope"
"""Where a run's config holds its scope, for a tool that is called on a thread that lacks the run's context."""
PARENT: ContextVar["Call | None"] = ContextVar("stepwell_call", default=None)

SHARED_WORKER = ContextVar("stepwell_shared_worker", default=False)
"""This task was started in one run, and works for others too."""
CARRIED_CONFIG: ContextVar[RunnableConfig | None] = ContextVar("stepwell_carried_config", default=None)
ON_STRAY_CALL: list[Callable[[], None]] = []
"""While a replay runs, what refuses a call on a thread that lacks its context."""
ANCHOR_KEY = "__stepwell_anchor"
INTERNAL_TAG = "stepwell:internal"

Effect = Literal["read", "idempotent", "write", "local"]
Next = Callable[[], Awaitable[Any]]
C = TypeVar("C", bound="Call")


def current_config() -> RunnableConfig:
    """That of the node or tool that is running, or that gave this thread its work."""
    return var_child_runnable_config.get() or CARRIED_CONFIG.get() or {}


def current_scope(given: "Scope | None" = None) -> "Scope | None":
    scope = SCOPE.get() or given
    if scope is None and ON_STRAY_CALL:
        ON_STRAY_CALL[-1]()
    return scope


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
        self.gates: list[SlotPool] = []
        self.ran = False
        """Whether it has reached the model or the tool."""
        self.detached = False
        """It belongs to no run, so it is made as if Stepwell were not there."""
        self.refunded = False
        """It only repeats, from the journal, a step that has been counted."""
        self.counts = True
        """Whether it adds to the run's steps."""
        *self.namespace, task = self.where.get("checkpoint_ns", "").split("|")
        self.task_id: str = self.where.get("__pregel_task_id") or task.partition(":")[2]
        self.anchor: dict[str, Any] = self.where.get(ANCHOR_KEY) or self.where
        """The `configurable` of the nearest task whose id is the same after a crash."""
        self.asked: tuple[Any, bytes] = None, b""
        """The input as the graph gave it, and its ref in the trace."""
        self.since = self.working_since = time.time_ns()
        """When this try began to wait, and to work."""
        self._node = config.get("metadata", {}).get("langgraph_node", "")
        self.step: Step = self._new_step(kind, name, 1)

    def start_over(self) -> None:
        """The next try is another entry in the trace, but not another step against the limit."""
        self.step = self._new_step(self.step.kind, self.step.name, self.step.try_number + 1)
        self.counts = self.ran = False

    def stamp(self) -> None:
        """Give the step its times, as of now, when the next try's wait begins."""
        now = time.time_ns()
        self.step.start_time.FromNanoseconds(self.since)
        self.step.wait.FromNanoseconds(max(self.working_since - self.since, 0))
        self.step.duration.FromNanoseconds(max(now - self.working_since, 0))
        self.since = now

    def input_ref(self) -> bytes:
        return (
            self.asked[1]
            if self.asked[1] and self.input is self.asked[0]
            else self.scope.recorder.capture.keep(self.input)
        )

    def decide(self, source: str, message: str) -> None:
        self.scope.recorder.decide(source, message, self.step.id)

    def notice(self, source: str, message: str) -> None:
        self.scope.recorder.notice(self.namespace, source, message, self.step.id)

    async def ask(self, model: Any, messages: list[BaseMessage], **options: Any) -> BaseMessage:
        """Make a model call of Stepwell's own. It is metered and traced, but is no step, and is not streamed."""
        config = {"tags": [INTERNAL_TAG], "callbacks": []}
        reply: BaseMessage = (
            model.invoke(messages, config, **options)
            if is_blocking()
            else await model.ainvoke(messages, config, **options)
        )
        return reply

    def _new_step(self, kind: StepKind.ValueType, name: str, try_number: int) -> Step:
        return Step(
            id=task_of_step(self.task_id) + secrets.token_hex(3),
            kind=kind,
            name=name,
            try_number=try_number,
            node=self._node,
            namespace=self.namespace,
            parent_step_id=self.parent.step.id if self.parent else "",
        )

    def task_and_attempt(self) -> tuple[str | None, str | None]:
        """The first is the same whenever the task runs again, and the second tells its attempts apart."""
        own = self.anchor.get(CONFIG_KEY_TASK_ID)
        # A replayed tool does not ask again for its calls and children, so it counts as a task of its own.
        for outer in self.ancestors():
            if outer.step.call_id and outer.anchor.get(CONFIG_KEY_TASK_ID) == own:
                return outer.step.call_id, outer.step.id
        info = getattr(self.anchor.get(CONFIG_KEY_RUNTIME), "execution_info", None)
        return own, info and f"{info.node_attempt}/{info.node_first_attempt_time}"

    def enclosing(self) -> list["Call"]:
        """The calls that cannot end before this one: its ancestors, and the streams that its task is reading."""
        return self.ancestors() + [stream for stream in list(self.scope.being_read) if stream.task_id == self.task_id]

    def ancestors(self) -> list["Call"]:
        return [self.parent, *self.parent.ancestors()] if self.parent else []

    def output(self, result: Any) -> Any:
        """What the trace shows of the value that the call returned."""
        return result


class ModelCall(Call):
    """A link may replace `model`, `input` and `options` on the way in, and `replies` on the way out."""

    def __init__(
        self, scope: "Scope", model: Any, config: RunnableConfig, messages: list[BaseMessage], options: dict[str, Any]
    ) -> None:
        super().__init__(scope, STEP_KIND_MODEL, model_name(model, options), config, messages)
        self.model = model
        self.options = options
        """What the graph bound to the model or passed to it, such as `tools` and `max_tokens`."""
        self.priority = scope.agent.settings.model_priority
        self.internal = False
        """Stepwell makes this call itself, so it is metered and traced, and nothing more."""
        self.withheld = False
        """Neither watchers nor the graph get any of the reply until the whole chain has passed it."""
        self.withholds_calls = False
        """The same, for the reply's tool calls alone."""
        self.shown = False
        """Watchers have had part of this try's reply."""
        self.relayed = False
        """The graph reads the reply as a stream."""
        self.delivered = False
        """The graph has read part of this reply, so it is too late for another."""
        self.streamed = 0
        """How many characters the provider has sent so far."""
        self.replies: list[BaseMessage] = []
        """One for each choice."""
        self.was_streamed = False
        self.call_pieces: list[ToolCallChunk] = []
        """The pieces of this try's tool calls, as the provider streamed them."""
        self.doubted: list[BaseMessage] = []
        """The replies of an earlier try that ended with no finish reason."""
        self.probing = False
        """The graph has read the doubted reply, and this try, which nobody sees, only tells whether that was whole."""
        self.counted: tuple[Any, float] = None, 0
        """An input, and its tokens."""

    def start_over(self) -> None:
        if self.shown and not self.probing:
            self.scope.recorder.event(EVENT_KIND_RESET, self.step.namespace, {"step_ids": [self.step.id]})
            self.shown = False
        super().start_over()
        self.counted, self.was_streamed, self.call_pieces = (None, 0), False, []
        self.step.name, self.streamed, self.replies = model_name(self.model, self.options), 0, []

    def output(self, result: Any) -> Any:
        return self.replies[0] if len(self.replies) == 1 else self.replies


def model_name(model: Any, options: dict[str, Any]) -> str:
    # One at a time, since pydantic is slow to say that an attribute is missing.
    if isinstance(name := options.get("model"), str) or isinstance(name := getattr(model, "model_name", None), str):
        return name
    return name if isinstance(name := getattr(model, "model", None), str) else type(model).__name__


class Told(ToolError):
    """What a model would have been told, for a node that calls a tool itself. No policy tries it again."""


class ToolCall(Call):
    """A link may replace `input`, which is the model's arguments, and what the rest of the chain returns."""

    def __init__(self, scope: "Scope", tool: Any, config: RunnableConfig, arguments: Any, effect: Effect) -> None:
        super().__init__(scope, STEP_KIND_TOOL, tool.name, config, arguments)
        self.tool = tool
        self.effect = effect
        self.policy: ToolPolicy = scope.settings.tools.get(tool.name, DEFAULT_POLICY)
        self.priority = self.policy.priority
        self.needs_slot = effect != "local"
        self.hosted = False
        self.schema = ""
        self.identity: Any = None
        """The arguments that name the call, if they are not those that it runs with."""
        self.needs_approval = False
        self.decided = False
        """Its approval has been refused, which the journal stores as a settled error."""
        self.model_call_id: str | None = None
        self.injected: dict[str, Any] = {}
        """The arguments that the model does not see."""
        self.writes: list[tuple[str, Any]] = []
        """What the tool wrote to the graph's channels, besides returning."""
        self.extra_config: dict[str, Any] = {}
        """What links add to the `configurable` that the tool gets."""
        self.unrelated_errors: list[BaseException | None] = []
        """The exception that the tool's caller was handling, and those of the calls inside it."""
        self.on_delegation: Callable[[], None] | None = None
        """While it runs as a write, what to call when it starts a sub-agent."""
        self.only_delegates = False
        """It waits for a sub-agent, and has no effect of its own."""

    def answer(self, text: str, *, error: bool = False) -> Any:
        """Text in the place of the tool's own result."""
        if self.model_call_id is not None:
            status = "error" if error else "success"
            return ToolMessage(text, name=self.step.name, tool_call_id=self.model_call_id, status=status)
        if error:
            raise Told(text)
        return text


def note_delegation() -> None:
    """A sub-agent starts, as a graph or as a child run."""
    parent = PARENT.get()
    for outer in (parent, *parent.ancestors()) if parent else ():
        if isinstance(outer, ToolCall) and outer.on_delegation:
            outer.on_delegation()


Link = Callable[[C, Next], Awaitable[Any]]


class Chains(NamedTuple):
    model: Sequence[Link[ModelCall]]
    internal: Sequence[Link[ModelCall]]
    """For a model call that Stepwell makes itself."""
    tool: Sequence[Link[ToolCall]]


class Detached(Exception):
    """Raised by a chain's first link for a call that belongs to no run."""


async def run_chain(links: Sequence[Link[C]], call: C, last: Next) -> Any:
    first = last
    for link in reversed(links):
        first = functools.partial(link, call, first)
    try:
        return await first()
    except Detached:
        call.detached = True
    return await last()
