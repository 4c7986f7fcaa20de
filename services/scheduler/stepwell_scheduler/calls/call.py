"""What every call has, whether it goes to a model, a tool, a child run or the store."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from stepwell.v1.trace_pb2 import STEP_KIND_UNSPECIFIED, Step
from stepwell_scheduler.concurrency.blocking import is_blocking
from stepwell_scheduler.concurrency.slot_pool import SlotPool
from stepwell_scheduler.context.run_context import RunContext

CURRENT_CALL: ContextVar["Call | None"] = ContextVar("stepwell_call", default=None)
"""The call whose model or tool is running this code."""
SHARED_WORKER = ContextVar("stepwell_shared_worker", default=False)
"""Whether this task was started in one run, and works for others too."""

INTERNAL_TAG = "stepwell:internal"

WriteChannels = Callable[[Sequence[tuple[str, Any]]], None]


def task_of_step(id: str) -> str:
    """A step's id starts as its task's does, so that recovery can tell whose tokens it was streaming."""
    return id.replace("-", "")[:10]


class CallSite(NamedTuple):
    """Where in its graph a call is made. The engine reads this from LangGraph's config."""

    configurable: dict[str, Any]
    namespace: list[str]
    node: str
    task_id: str
    node_attempt: int
    """It counts the tries of the node's `RetryPolicy`, from 1."""
    durable_task_id: str | None
    """The nearest task whose id is the same after a crash. A subgraph with no checkpoints has none of its own."""
    durable_attempt: str | None
    durable_namespace: str
    write_channels: WriteChannels | None
    open_streams: set["Call"]
    """The run's model calls whose streams wait for their readers."""


class Call:
    """One request of a graph to the world outside it, as the links of a chain see it."""

    kind = STEP_KIND_UNSPECIFIED

    def __init__(self, run: RunContext, site: CallSite, name: str, input: Any) -> None:
        self.run = run
        self.site = site
        self.input = input
        self.parent = CURRENT_CALL.get()
        self.priority = 0
        self.slots: list[SlotPool] | None = None
        """The pools in which it holds a slot, or None while it has not been given its turn."""
        self.ran = False
        """It has reached the model or the tool."""
        self.has_inner_work = False
        """A subgraph or a model has run inside it, and its replay would run neither."""
        self.detached = False
        """It belongs to no run, so it is made as if Stepwell were not there."""
        self.refunded = False
        """It only repeats, from the journal, a step that has been counted."""
        self.counts = True
        """It adds to the run's steps."""
        self.asked: tuple[Any, bytes] = None, b""
        """The input as the graph gave it, and its ref in the trace."""
        self.since = self.working_since = time.time_ns()
        """When this try began to wait, and to work."""
        self.step = self._new_step(name, 1)

    def start_over(self) -> None:
        """Begin another try, which is another entry in the trace, but not another step against the limit."""
        self.step = self._new_step(self.step.name, self.step.try_number + 1)
        self.counts = self.ran = False

    def stamp(self) -> None:
        """Give the step its times, as of now, when the next try's wait begins."""
        now = time.time_ns()
        self.step.start_time.FromNanoseconds(self.since)
        self.step.wait.FromNanoseconds(max(self.working_since - self.since, 0))
        self.step.duration.FromNanoseconds(max(now - self.working_since, 0))
        self.since = now

    def input_ref(self) -> bytes:
        """Store the present input in the trace, unless it is there already, and give its ref."""
        asked, ref = self.asked
        return ref if ref and self.input is asked else self.run.trace.keep(self.input)

    def output(self, result: Any) -> Any:
        """Give what the trace shows of the value that the call returned."""
        return result

    def decide(self, source: str, message: str) -> None:
        """Record in the trace what a policy has decided about this call."""
        self.run.trace.decide(source, message, self.step.id)

    def notice(self, source: str, message: str) -> None:
        """Record a decision that the run's watchers hear of too."""
        self.run.trace.notice(self.site.namespace, source, message, self.step.id)

    async def ask(self, model: Any, messages: list[BaseMessage], **options: Any) -> BaseMessage:
        """Make a model call of Stepwell's own. It is metered and traced, but is no step, and is not streamed."""
        config = {"tags": [INTERNAL_TAG], "callbacks": []}
        reply: BaseMessage = (
            model.invoke(messages, config, **options)
            if is_blocking()
            else await model.ainvoke(messages, config, **options)
        )
        return reply

    def ancestors(self) -> list["Call"]:
        """Give the calls inside which this one is made, innermost first."""
        return [self.parent, *self.parent.ancestors()] if self.parent else []

    def enclosing(self) -> list["Call"]:
        """Give the calls that cannot end before this one: its ancestors, and the streams that its task is reading."""
        streams = list(self.site.open_streams)
        return self.ancestors() + [stream for stream in streams if stream.site.task_id == self.site.task_id]

    def _new_step(self, name: str, try_number: int) -> Step:
        return Step(
            id=task_of_step(self.site.task_id) + secrets.token_hex(3),
            kind=self.kind,
            name=name,
            try_number=try_number,
            node=self.site.node,
            namespace=self.site.namespace,
            parent_step_id=self.parent.step.id if self.parent else "",
        )


class ChildCall(Call):
    """A request to run another agent. Its name is the agent's."""


class StoreCall(Call):
    """A read of the long-term store. Its name is the operation's."""


def running_calls() -> list[Call]:
    """Give the calls inside which this code runs, innermost first."""
    return [call, *call.ancestors()] if (call := CURRENT_CALL.get()) else []
