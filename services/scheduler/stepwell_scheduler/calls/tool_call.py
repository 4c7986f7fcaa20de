"""A call to a tool."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from stepwell._config.tools import ToolPolicy
from stepwell.tools import ToolError
from stepwell.v1.trace_pb2 import STEP_KIND_TOOL
from stepwell_scheduler.calls.call import Call, CallSite
from stepwell_scheduler.context.run_context import RunContext

Effect = Literal["read", "idempotent", "write", "local"]

HOSTED_KEY = "stepwell_hosted"
"""This key of a tool's metadata marks a tool that runs in the gateway."""


def is_hosted(tool: BaseTool) -> bool:
    return bool((tool.metadata or {}).get(HOSTED_KEY))


class CallRejected(ToolError):
    """What a model would have been told, raised in a node that calls a tool itself. No policy tries it again."""


class ToolCall(Call, ABC):
    """One request to a tool, through all its tries. The engine's subclass knows the tool's insides, and the graph.

    A link may replace `input`, which is the model's arguments, and what the rest of the chain returns.
    """

    kind = STEP_KIND_TOOL

    def __init__(
        self, run: RunContext, site: CallSite, tool: BaseTool, arguments: Any, policy: ToolPolicy, effect: Effect
    ) -> None:
        super().__init__(run, site, tool.name, arguments)
        self.tool = tool
        self.effect = effect
        self.policy = policy
        self.priority = policy.priority
        self.hosted = is_hosted(tool)
        self.schema = ""
        self.identity: Any = None
        """The arguments that name the call, if they are not those that it runs with."""
        self.needs_approval = False
        self.decided = False
        """Its approval has been refused, which the journal stores as a settled error."""
        self.model_call_id: str | None = None
        """The model's id for the call. It is None if a node calls the tool itself."""
        self.injected: dict[str, Any] = {}
        """The arguments that the model does not see."""
        self.write_channels = site.write_channels
        """What the tool writes to the graph's channels through. A link may wrap it."""
        self.writes: list[tuple[str, Any]] = []
        """What the tool wrote to the graph's channels, besides returning."""
        self.idempotency_key = ""
        self.arguments_refused = False
        """This try's error came from LangChain's check of the arguments, so the tool's own code never ran."""
        self.unrelated_errors: list[BaseException | None] = []
        """The exception that the tool's caller was handling, and those of the calls inside it."""
        self.on_delegation: Callable[[], None] | None = None
        """While it runs as an undeclared write, the engine calls this if it turns out only to start a sub-agent."""
        self.only_delegates = False
        """It waits for a sub-agent, and has no effect of its own."""

    @abstractmethod
    def tool_accepts_input(self) -> bool:
        """Say whether the tool's own check lets the present arguments through."""

    @abstractmethod
    def graph_tools(self) -> Mapping[str, BaseTool] | None:
        """Give the tools of the graph's ToolNodes, or None if the run has no graph now."""

    def start_over(self) -> None:
        super().start_over()
        self.arguments_refused = False

    def answer(self, text: str, *, error: bool = False) -> Any:
        """Give text in the place of the tool's own result."""
        if self.model_call_id is not None:
            status = "error" if error else "success"
            return ToolMessage(text, name=self.step.name, tool_call_id=self.model_call_id, status=status)
        if error:
            raise CallRejected(text)
        return text
