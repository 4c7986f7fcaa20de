"""An agent that plans its tool calls and audits their results. Guardrails and memory come from the runtime."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.graph import START, MessagesState, StateGraph

from stepwell import ToolEffect
from stepwell._config.kinds import FALLBACK_ANSWER, MAX_PLAN_STEPS, MAX_REPLANS, Route
from stepwell._tools.for_graphs import HostedTool
from stepwell.agents import _audit as audits
from stepwell.agents import _prompts as prompts
from stepwell.agents._calls import PlannedCalls, PlanState
from stepwell.agents._executor import Outcome
from stepwell.agents._plans import Step, find_name, read_calls
from stepwell.agents._replies import UnusableReply, ask, field, json_values
from stepwell.agents._schemas import load_schema
from stepwell.errors import ConfigError


class Output(MessagesState):
    """Holds what a pipeline returns. `degraded` says that it gave the fallback answer."""

    intent: str | None
    steps: list[Outcome]
    writes: list[Outcome]
    replans: int
    problems: list[str]
    degraded: bool


class State(Output):
    """Represents a pipeline's state, which adds the plan to its output."""

    plan: list[Step]


def create_pipeline(
    model: BaseChatModel,
    tools: Sequence[BaseTool],
    *,
    prompt: str | None = None,
    routes: Mapping[str, Route] | None = None,
    reads: Collection[str] = (),
    result_schemas: Mapping[str, Mapping[str, Any]] | None = None,
    audit_rate: float = 1.0,
    audit_model: BaseChatModel | None = None,
    max_replans: int = MAX_REPLANS,
    max_plan_steps: int = MAX_PLAN_STEPS,
    fallback_answer: str = FALLBACK_ANSWER,
) -> StateGraph[Any, Any, Any, Any]:
    """Build an agent that picks an intent, plans its tool calls, runs them, and audits the results before it answers.

    The graph has the nodes `route`, `plan`, `execute`, `audit`, `answer` and `fallback`, and is not yet compiled.

    Args:
        model: The model that routes, plans and answers.
        tools: The tools that a plan may call.
        prompt: Instructions that go before those of each node.
        routes: The intents to choose from. Without any, every request may use every tool.
        reads: The graph's own tools that change nothing, which a replan may call again. A hosted tool says so itself.
        result_schemas: A JSON Schema for the result of each tool that has one.
        audit_rate: The share of turns whose results a model checks.
        audit_model: The model that checks them, if it is not `model`.
        max_replans: How many new plans may follow a failed audit.
        max_plan_steps: The most calls that a plan may have.
        fallback_answer: What the agent says when no plan passes.
    """
    routes, result_schemas = routes or {}, result_schemas or {}
    descriptions = {tool.name: _describe_tool(tool, result_schemas.get(tool.name)) for tool in tools}
    routed = [name for route in routes.values() for name in route.tools or ()]
    for setting, names in {"routes": routed, "reads": reads, "result_schemas": result_schemas}.items():
        if unknown := [name for name in names if name not in descriptions]:
            raise ConfigError(
                f"`{setting}` names {unknown[0]!r}, which is not among the tools: {', '.join(descriptions)}"
            )
    if not 0 <= audit_rate <= 1:
        raise ConfigError(f"audit_rate is a share from 0 to 1, not {audit_rate}")
    schemas = {name: load_schema(f"result_schemas.{name}", schema) for name, schema in result_schemas.items()}
    reads = {*reads, *(tool.name for tool in tools if isinstance(tool, HostedTool) and tool.effect is ToolEffect.READ)}
    intents = prompts.listing("Intents", {name: route.description for name, route in routes.items()})

    def briefing(state: State) -> list[str | None]:
        return [prompt, routes[state["intent"]].prompt if state["intent"] else None]

    async def route(state: State) -> dict[str, Any]:
        turn = {"plan": [], "steps": [], "writes": [], "replans": 0, "problems": [], "degraded": False}
        if len(routes) < 2:
            return turn | {"intent": next(iter(routes), None)}
        request = prompts.request([prompt, prompts.ROUTE, intents], state["messages"])
        try:
            return turn | {"intent": await ask(model, request, lambda text: _read_intent(text, routes))}
        except UnusableReply as error:
            return turn | {"intent": None, "problems": [f"routing: {error}"]}

    async def plan(state: State) -> dict[str, Any]:
        allowed = routes[state["intent"]].tools if state["intent"] else None
        if not (
            usable := {
                name: description for name, description in descriptions.items() if allowed is None or name in allowed
            }
        ):
            return {"plan": []}
        again = bool(state["problems"])
        instructions = [*briefing(state), prompts.PLAN, prompts.listing("Tools", usable), prompts.REPLAN * again]
        notes = {"last_plan": state["steps"], "problems": state["problems"], "writes": state["writes"]}
        request, replans = prompts.request(instructions, state["messages"], notes), state["replans"] + again
        try:
            steps = await ask(model, request, lambda text: read_calls(text, usable, max_plan_steps))
        except UnusableReply as error:
            return {"plan": [], "replans": replans, "problems": [*state["problems"], f"planning: {error}"]}
        return {"plan": steps, "replans": replans}

    async def audit(state: State) -> dict[str, Any]:
        problems = audits.invalid_steps(state["steps"])
        if not problems and audits.needs_model(state["steps"], audit_rate, state["replans"]):
            request = prompts.request([*briefing(state), prompts.AUDIT], state["messages"], _evidence(state))
            try:
                problems = await ask(audit_model or model, request, audits.read_verdict)
            except UnusableReply as error:
                problems = [f"auditing: {error}"]
        return {"problems": problems}

    async def answer(state: State) -> dict[str, Any]:
        request = prompts.request([*briefing(state), prompts.ANSWER], state["messages"], _evidence(state))
        return {"messages": [await model.ainvoke(request)]}

    async def fallback(state: State) -> dict[str, Any]:
        return {"messages": [AIMessage(fallback_answer, response_metadata={"degraded": True})], "degraded": True}

    async def after_audit(state: State) -> Literal["answer", "plan", "fallback"]:
        return "answer" if not state["problems"] else "plan" if state["replans"] < max_replans else "fallback"

    # A subgraph, so that loop detection sees each plan apart: replans are bounded, and must end in the fallback answer.
    calls = StateGraph(PlanState).add_node("tools", PlannedCalls(tools, reads, schemas)).add_edge(START, "tools")
    graph = StateGraph(State, input_schema=MessagesState, output_schema=Output)
    graph.add_node(route).add_node(plan).add_node("execute", calls.compile())
    graph.add_node(audit).add_node(answer).add_node(fallback)
    graph.add_edge(START, "route").add_conditional_edges("route", _after_route)
    graph.add_conditional_edges("plan", _after_plan).add_edge("execute", "audit")
    return graph.add_conditional_edges("audit", after_audit)


async def _after_route(state: State) -> Literal["plan", "fallback"]:
    return "fallback" if state["problems"] else "plan"


async def _after_plan(state: State) -> Literal["execute", "answer", "fallback"]:
    return "execute" if state["plan"] else "fallback" if state["problems"] else "answer"


def _evidence(state: State) -> dict[str, Any]:
    calls = [(step["name"], step["input"]) for step in state["steps"]]
    earlier = [write for write in state["writes"] if (write["name"], write["input"]) not in calls]
    return {"results": state["steps"], "earlier_writes": earlier}


def _describe_tool(tool: BaseTool, result_schema: Mapping[str, Any] | None) -> dict[str, Any]:
    description = {"description": tool.description, "arguments": convert_to_openai_function(tool).get("parameters", {})}
    return description | ({"result": result_schema} if result_schema else {})


def _read_intent(text: str, intents: Collection[str]) -> str:
    named = [field(value, "intent", "route", "name") for value in json_values(text) if isinstance(value, dict)]
    for given in [*filter(None, named), re.sub(r"(?i)^\W*intent\W*:", "", text)]:
        if intent := find_name(given, intents):
            return intent
    raise UnusableReply(f'its "intent" must be one of: {", ".join(intents)}')
