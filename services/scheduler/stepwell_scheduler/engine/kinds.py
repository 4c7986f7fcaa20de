"""Builds the agents that the config describes by `kind`, with no Python."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, MessagesState

from stepwell._config import AgentSettings, Settings
from stepwell._config.memory import MemorySettings
from stepwell.agents import Route, create_orchestrator, create_pipeline, create_react
from stepwell.errors import ConfigError, InvalidArgument
from stepwell.tools import hosted_tools
from stepwell_scheduler.imports import load_model

_ASSUMED_WINDOW = 32_000


def build(name: str, agent: AgentSettings, settings: Settings) -> tuple[Any, AgentSettings]:
    """Give the graph, and the agent's settings with its model named and memory on."""
    owner = f"agent {name!r}"
    if not (model_name := agent.model or settings.model):
        raise ConfigError(
            f'{owner} has no model; give it one, such as model = "openai:gpt-5.4-mini", or set STEPWELL_MODEL'
        )
    model = load_model(owner, model_name, settings.root)
    auditor = load_model(owner, agent.audit_model, settings.root) if agent.audit_model else model
    try:
        graph = _graph(agent, settings, model, auditor)
    except ConfigError as error:
        raise ConfigError(f"{owner}: {error}") from None
    if agent.kind != "react":
        graph.add_conditional_edges(START, _require_request, [])
    memory = agent.memory or MemorySettings()
    if not memory.context_window and not all((one.profile or {}).get("max_input_tokens") for one in (model, auditor)):
        memory = memory.model_copy(update={"context_window": _ASSUMED_WINDOW})
    return graph, agent.model_copy(update={"model": model_name, "memory": memory})


def _require_request(state: MessagesState) -> list[str]:
    """LangGraph ignores a misspelt key, and the planner would then carry out the session's last request again."""
    if not state["messages"] or state["messages"][-1].type == "ai":
        raise InvalidArgument('the input holds no request; send {"messages": [{"role": "user", "content": "..."}]}')
    return []


def _graph(agent: AgentSettings, settings: Settings, model: BaseChatModel, auditor: BaseChatModel) -> Any:
    if agent.kind == "orchestrator":
        workers = {name: settings.agents[name].description or name for name in agent.workers}
        limit = min(agent.max_plan_steps, agent.max_children)
        return create_orchestrator(model, workers, prompt=agent.prompt, max_plan_steps=limit)
    tools = hosted_tools(agent.tools) if agent.tools else []
    if agent.kind == "react":
        return create_react(model, tools, prompt=agent.prompt, output_schema=agent.output_schema)
    # `stepwell check` leaves out a tool that the config lacks, and says so itself. It may be a registered one.
    absent = set(agent.tools) - {tool.name for tool in tools}
    return create_pipeline(
        model,
        tools,
        prompt=agent.prompt,
        routes={name: _without(route, absent) for name, route in agent.routes.items()},
        result_schemas={name: schema for name, schema in agent.result_schemas.items() if name not in absent},
        audit_rate=agent.audit_rate,
        audit_model=auditor,
        max_replans=agent.max_replans,
        max_plan_steps=agent.max_plan_steps,
        fallback_answer=agent.fallback_answer,
    )


def _without(route: Route, tools: set[str]) -> Route:
    return route.model_copy(update={"tools": route.tools and [name for name in route.tools if name not in tools]})
