"""A planner, workers that run as child runs, and a last step that merges their results."""

from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, MessagesState, StateGraph

from stepwell._config.kinds import MAX_PLAN_STEPS
from stepwell.agents import _prompts as prompts
from stepwell.agents._children import arun_agent
from stepwell.agents._executor import Outcome, execute, outcome
from stepwell.agents._plans import Step, read_tasks
from stepwell.agents._replies import as_text, ask
from stepwell.errors import ConfigError


class Output(MessagesState):
    """Holds what an orchestrator returns. `degraded` says that some step did not succeed."""

    steps: list[Outcome]
    degraded: bool


class State(Output):
    """Represents an orchestrator's state, which adds the plan to its output."""

    plan: list[Step]


def create_orchestrator(
    model: BaseChatModel, workers: Mapping[str, str], *, prompt: str | None = None, max_plan_steps: int = MAX_PLAN_STEPS
) -> StateGraph[Any, Any, Any, Any]:
    """Build an agent that splits a request into tasks, gives each to another agent, and merges their results.

    The graph has the nodes `plan`, `execute` and `answer`, and is not yet compiled. Each task runs as a child run.

    Args:
        model: The model that plans and answers.
        workers: The names of agents of the deployment, each with what the planner is told about it.
        prompt: Instructions that go before the planner's and the answerer's own.
        max_plan_steps: The most tasks that a plan may have.
    """
    if not workers:
        raise ConfigError("an orchestrator needs at least one worker")
    instructions = [prompt, prompts.DELEGATE, prompts.listing("Workers", workers)]

    async def plan(state: State) -> dict[str, Any]:
        request = prompts.request(instructions, state["messages"])
        return {"plan": await ask(model, request, lambda text: read_tasks(text, workers, max_plan_steps))}

    # A node of its own: it starts again after a pause or a crash, and must then find the same plan.
    async def carry_out(state: State) -> dict[str, Any]:
        steps = await execute(state["plan"], _delegate)
        return {"steps": steps, "degraded": any(step["status"] != "done" for step in steps)}

    async def answer(state: State) -> dict[str, Any]:
        request = prompts.request([prompt, prompts.ANSWER], state["messages"], {"results": state["steps"]})
        return {"messages": [await model.ainvoke(request)]}

    graph = StateGraph(State, input_schema=MessagesState, output_schema=Output)
    graph.add_sequence([("plan", plan), ("execute", carry_out), ("answer", answer)])
    return graph.add_edge(START, "plan")


async def _delegate(step: Step, earlier: dict[str, Outcome]) -> Outcome:
    results = (f"Result of step {id} ({one['name']}):\n{as_text(one['result'])}" for id, one in earlier.items())
    task = {"role": "user", "content": "\n\n".join([step["input"], *results])}
    child = await arun_agent(step["name"], {"messages": [task]}, key=step["id"])
    if child.error is not None:
        return outcome(step, "failed", child.error)
    degraded = isinstance(child.output, dict) and child.output.get("degraded") is True
    return outcome(step, "failed" if degraded else "done", _result(child.output))


def _result(output: Any) -> Any:
    match output:
        case {"structured_response": result} if result is not None:
            return result
        case {"messages": [*_, {"content": list(blocks)}]}:
            return "".join(block if isinstance(block, str) else block.get("text", "") for block in blocks)
        case {"messages": [*_, {"content": text}]}:
            return text
    return output
