"""Ties the code of a running graph to its run, so that each of its calls finds its chain."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from stepwell._config.tools import ToolSettings
from stepwell_scheduler.calls.call import Call, CallSite
from stepwell_scheduler.calls.chain import Chains
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.graph_loops import GraphLoop, SuperstepListener

ACTIVE_RUN: ContextVar["ActiveRun | None"] = ContextVar("stepwell_active_run", default=None)
ACTIVE_RUN_KEY = "__stepwell_run"
"""Where a run's config holds it too, for a tool that is called on a thread that lacks the run's context."""
CARRIED_CONFIG: ContextVar[RunnableConfig | None] = ContextVar("stepwell_carried_config", default=None)
"""On a pool's thread, this is the config of the node that gave the thread its work."""
DURABLE_TASK_KEY = "__stepwell_durable_task"
"""In a subgraph that has no checkpoints, this holds the `configurable` of the nearest task that has."""
ON_STRAY_CALL: list[Callable[[], None]] = []
"""While a replay runs, this holds what refuses a call on a thread that lacks its context."""


class ActiveRun:
    """A run or a replay whose graph is running in this process, with the chains that its calls pass."""

    def __init__(self, context: RunContext, chains: Chains, tools: Mapping[str, ToolSettings], bridge: Bridge) -> None:
        self.context = context
        self.chains = chains
        self.tool_policies = tools
        self.bridge = bridge
        self.graph: Any = None
        """It is None until the graph is built, and again once the run has ended."""
        self.loops: list[weakref.ref[Any]] = []
        """LangGraph's loops, for the graphs that the run checkpoints."""
        self.refuse_unrecorded: Callable[[str], NoReturn] | None = None
        """In a replay, this stops a request to a model that passes no chain."""
        self.graph_loops: list[GraphLoop] = []
        """Every graph that has started in the run, checkpointed or not."""
        self.supersteps: SuperstepListener | None = None
        self.open_streams: set[Call] = set()
        self.counts: defaultdict[tuple[str, str], Iterator[int]] = defaultdict(itertools.count)
        """These number the subgraphs and the tasks of each journalled call."""

    def call_site(self, config: RunnableConfig) -> CallSite:
        configurable = config.get("configurable", {})
        *namespace, task = configurable.get("checkpoint_ns", "").split("|")
        durable = configurable.get(DURABLE_TASK_KEY) or configurable
        own_info, durable_info = _execution_info(configurable), _execution_info(durable)
        return CallSite(
            configurable=configurable,
            namespace=namespace,
            node=config.get("metadata", {}).get("langgraph_node", ""),
            task_id=configurable.get(compat.TASK_ID_KEY) or task.partition(":")[2],
            node_attempt=own_info.node_attempt if own_info else 1,
            durable_task_id=durable.get(compat.TASK_ID_KEY),
            durable_attempt=durable_info and f"{durable_info.node_attempt}/{durable_info.node_first_attempt_time}",
            durable_namespace=durable.get("checkpoint_ns", ""),
            write_channels=configurable.get(compat.SEND_KEY),
            open_streams=self.open_streams,
        )

    def break_cycles(self) -> None:
        """Let a run that has ended cleanly be freed now. The collector counts objects, and not their bytes."""
        for loop in filter(None, (ref() for ref in self.loops)):
            compat.break_cycle(loop)
        self.graph = self.supersteps = None


def current_config() -> RunnableConfig:
    """Give the config of the node or tool that is running, or that gave this thread its work."""
    own, carried = var_child_runnable_config.get(), CARRIED_CONFIG.get()
    if not (own and carried) or compat.TASK_ID_KEY in own.get("configurable", {}):
        return own or carried or {}
    # A chain that is invoked on the thread makes a config of its own, which knows nothing of the node.
    merged: RunnableConfig = {**own}
    merged["configurable"] = carried.get("configurable", {}) | own.get("configurable", {})
    merged["metadata"] = carried.get("metadata", {}) | own.get("metadata", {})
    return merged


def current_run(given: ActiveRun | None = None) -> ActiveRun | None:
    """Give the run that a model call or a tool call belongs to. `given` is the one that the call's config names."""
    active = ACTIVE_RUN.get() or given
    if active is None and ON_STRAY_CALL:
        ON_STRAY_CALL[-1]()
    return active


def _execution_info(configurable: Mapping[str, Any]) -> Any:
    return getattr(configurable.get(compat.RUNTIME_KEY), "execution_info", None)
