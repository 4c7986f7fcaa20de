"""A graph while it runs: its state between supersteps, its tasks, and the graph around it."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.errors import EmptyChannelError
from langgraph.graph import START
from langgraph.types import Overwrite

from stepwell_scheduler.engine import compat

LOOP_KEY = "__stepwell_loop"
"""In a task's `configurable`, this holds the GraphLoop of its graph."""


class GraphLoop:
    """One start of a graph or a subgraph. It is of use only while LangGraph's own loop is running."""

    def __init__(self, loop: Any, outer: Mapping[str, Any], *, is_checkpointed: bool) -> None:
        """`outer` is the `configurable` of the task that starts it."""
        self._ref = weakref.ref(loop)
        self.parent: GraphLoop | None = outer.get(LOOP_KEY)
        self.parent_task_id: str = outer.get(compat.TASK_ID_KEY, "")
        self.is_root = is_checkpointed and self.parent is None
        """It is the run's own graph. One that a factory runs has no parent either."""

    @property
    def _loop(self) -> Any:
        return self._ref()

    @property
    def _tasks(self) -> Mapping[str, Any]:
        return getattr(self._loop, "tasks", {})

    @property
    def nodes(self) -> list[str]:
        return list(self._loop.nodes)

    def read_list(self, channel: str) -> list[Any] | None:
        """Give a copy of a channel's value, if it has one that is a list."""
        try:
            value = getattr(self._loop, "channels", {})[channel].get()
        except (KeyError, EmptyChannelError):
            return None
        return list(value) if isinstance(value, list) else None

    def replace(self, channel: str, value: Any) -> None:
        has_reducer = isinstance(self._loop.channels[channel], BinaryOperatorAggregate | DeltaChannel)
        compat.write_between_tasks(self._loop, channel, Overwrite(value) if has_reducer else value)

    def is_about_to_start(self, node: str) -> bool:
        """Say whether the next superstep runs this node, and has not been begun before."""
        loop = self._loop
        # A write would make a resumed graph stop at the same breakpoint again.
        if loop.checkpoint_pending_writes or (loop.interrupt_before and not self._tasks):
            return False
        trigger = loop.channels.get(compat.BRANCH_PREFIX + node)
        return trigger is not None and trigger.is_available()

    def start_instead(self, node: str, *, of: str) -> bool:
        """Have the next superstep run one node in place of another, if it was to run that. Say whether it was."""
        # The first superstep after a claim may have begun before, and its calls must keep their keys.
        if is_due := bool(self._tasks) and self.is_about_to_start(of):
            compat.swap_trigger(self._loop, of, node)
        return is_due

    def ends_superstep_with(self, channels: Any, tasks: Any) -> bool:
        """Say whether these are its channels, and the tasks of one of its supersteps other than that of its input."""
        if getattr(self._loop, "channels", None) is not channels:
            return False
        return any(getattr(task, "id", "") in self._tasks and task.name != START for task in tasks)

    def node_task(self, task_id: str) -> str:
        """Give the id of a node's task itself, or of the one in which this `@task` runs."""
        tasks = dict(self._tasks)
        if task_id not in tasks:
            return task_id
        namespace = _namespace(tasks[task_id])
        return next(id for id, task in tasks.items() if namespace.startswith(_namespace(task)))

    def has_written(self, task_id: str, channel: str) -> bool:
        return task_id in self._tasks and any(name == channel for name, _ in self._tasks[task_id].writes)


class SuperstepListener(Protocol):
    """Acts on a run's graphs between their tasks, on the thread of each graph's loop."""

    @property
    def is_listening(self) -> bool: ...

    def before_tasks(self, loop: GraphLoop) -> None: ...

    def around_writes(self, loop: GraphLoop, apply: Callable[[], set[str]]) -> set[str]:
        """`apply` applies a superstep's writes, and gives the channels that changed. The checkpoint comes after."""


def _namespace(task: Any) -> str:
    return str(task.config["configurable"]["checkpoint_ns"])
