"""The calls of LangChain's chat models and tools, and of LangGraph's store."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.store.base import Op

from stepwell._config.tools import DEFAULT_POLICY
from stepwell_scheduler.calls.call import StoreCall, running_calls
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ActiveRun, current_config
from stepwell_scheduler.engine.effects import only_delegates, preset_effect
from stepwell_scheduler.engine.interception import is_known
from stepwell_scheduler.engine.inventory import tools_of


class ChatModelCall(ModelCall):
    """A call to a LangChain chat model."""

    def __init__(self, active: ActiveRun, model: Any, messages: list[BaseMessage], options: dict[str, Any]) -> None:
        super().__init__(active.context, active.call_site(current_config()), model, messages, options)
        self.bridge = active.bridge

    def describe_model(self) -> Mapping[str, Any]:
        try:
            return compat.describe_model(self.model)
        except Exception:  # Each provider's package has its own version of this, and a project may have one too.
            return {}

    def checks_finish_reason(self) -> bool:
        return self.model.require_finish_signal is not None or compat.requires_finish_reason(self.model)

    def streamed_tool_calls(self) -> Sequence[Mapping[str, Any]]:
        return compat.join_tool_calls(self.call_pieces)

    def can_intercept(self, tool: str) -> bool:
        return is_known(tool)


class LangChainToolCall(ToolCall):
    """A call to a LangChain tool."""

    def __init__(self, active: ActiveRun, config: RunnableConfig, tool: BaseTool, arguments: Any) -> None:
        policy = active.tool_policies.get(tool.name, DEFAULT_POLICY)
        effect = policy.effect or preset_effect(tool, policy)
        super().__init__(active.context, active.call_site(config), tool, arguments, policy, effect)
        self.active = active

    def tool_accepts_input(self) -> bool:
        if isinstance(self.tool.args_schema, dict):
            return False
        try:
            compat.check_arguments(self.tool, self.input | self.injected, self.model_call_id)
        except Exception:
            return False
        return True

    def graph_tools(self) -> Mapping[str, BaseTool] | None:
        return None if (graph := self.active.graph) is None else tools_of(graph)


def store_call(active: ActiveRun, op: Op) -> StoreCall:
    name = type(op).__name__.removesuffix("Op").lower()
    return StoreCall(active.context, active.call_site(current_config()), name, op._asdict())


def note_delegation() -> None:
    """A sub-agent starts, as a graph or as a child run. Each tool around it has its code read once."""
    for call in running_calls():
        if isinstance(call, ToolCall) and (report := call.on_delegation):
            call.on_delegation = None
            if only_delegates(call.tool):
                report()
