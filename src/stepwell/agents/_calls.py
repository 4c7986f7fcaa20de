"""Runs a plan of tool calls, and keeps a later plan from repeating its writes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode

from stepwell._tools import failures
from stepwell._tools.arguments import Schema
from stepwell.agents import _references as references
from stepwell.agents._executor import Outcome, execute, outcome
from stepwell.agents._plans import Step
from stepwell.agents._replies import as_text, load_json


class PlanState(TypedDict):
    """Holds the state of the subgraph that carries out one plan."""

    plan: list[Step]
    replans: int
    steps: list[Outcome]
    writes: list[Outcome]
    """Each call in this turn of a tool that is not a `read`, with the tool's own reply."""


class PlannedCalls(ToolNode):
    """Runs a plan's tool calls.

    It is a ToolNode, since that is where `stepwell check` and `fallback_tool` look for a graph's tools.
    """

    def __init__(self, tools: Sequence[BaseTool], reads: Collection[str], schemas: Mapping[str, Schema]) -> None:
        super().__init__(tools)
        self._reads = reads
        self._schemas = schemas

    async def ainvoke(self, input: PlanState, config: RunnableConfig | None = None, **_: Any) -> dict[str, Any]:
        written: list[Outcome] = []

        async def perform(planned: Step, earlier: dict[str, Outcome]) -> Outcome:
            try:
                arguments = references.resolve(planned["input"], {id: one["result"] for id, one in earlier.items()})
            except references.DanglingReference as error:
                return outcome(planned, "invalid", str(error))
            step: Step = {**planned, "input": arguments}
            if (ended := _from_earlier_plans(step, input["writes"])) is None:
                ended = await self._call(step, f"plan{input['replans']}_{step['id']}")
                if step["name"] not in self._reads:
                    written.append(ended)
            return self._checked(ended)

        steps = await execute(input["plan"], perform)
        return {"steps": steps, "writes": [*input["writes"], *written]}

    async def _call(self, step: Step, call_id: str) -> Outcome:
        call = ToolCall(type="tool_call", name=step["name"], args=step["input"], id=call_id)
        try:
            reply = await self.tools_by_name[step["name"]].ainvoke(call)
        except GraphBubbleUp:
            raise
        except Exception as raised:
            error = failures.classify(raised)
            unknown = error.unknown and step["name"] not in self._reads
            return outcome(step, "failed", f"{failures.UNKNOWN} The cause: {error}" if unknown else str(error))
        if not isinstance(reply, ToolMessage):
            raise TypeError(f"{step['name']} returned a {type(reply).__name__}; a pipeline's tools must return data")
        if reply.status == "error":
            return outcome(step, "failed", str(reply.text))
        # LangChain leaves a list of strings, or an empty one, as it is.
        result = reply.content
        return outcome(step, "done", self._read(step["name"], result) if isinstance(result, str) else result)

    def _read(self, tool: str, text: str) -> Any:
        """Parse a tool's text as JSON, where it is JSON.

        A code such as "1.10" or "12E45" reads as a number too. The schema decides, or else what loses nothing.
        """
        try:
            value = load_json(text)
        except (ValueError, RecursionError):
            return text
        if isinstance(value, dict | list | str):
            return value
        if schema := self._schemas.get(tool):
            return text if schema.problems(value) else value
        return value if as_text(value) == text.strip() else text

    def _checked(self, step: Outcome) -> Outcome:
        """Check a result against its schema at once, so that a malformed one never becomes the argument of a write."""
        schema = self._schemas.get(step["name"])
        if step["status"] == "done" and schema and (problems := schema.problems(step["result"])):
            return outcome(step, "invalid", f"its result does not fit its schema: {'; '.join(problems)}")
        return step


def _from_earlier_plans(step: Step, writes: Sequence[Outcome]) -> Outcome | None:
    """Return the outcome that an earlier plan's writes give this step, or None if it may run.

    Other arguments may only be other words for the same write, so a tool that may have acted is not called again.
    """
    earlier = [write for write in writes if write["name"] == step["name"]]
    for write in earlier:
        if write["input"] == step["input"]:
            return outcome(step, write["status"], write["result"])
    if any(write["status"] == "done" or failures.UNKNOWN in write["result"] for write in earlier):
        return outcome(step, "invalid", f"not run: an earlier plan has called {step['name']}, and that write stands")
    return None
