"""Compares a project's tools with its policies, and its graphs with a deployment's runs, without serving it."""

import asyncio
import difflib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from langchain_core.tools import BaseTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from stepwell import Tool
from stepwell._client.decoding import decode
from stepwell._config import Settings
from stepwell._config.tools import DEFAULT_POLICY, Rate, ToolPolicy
from stepwell._tools.for_graphs import offline_catalog
from stepwell.errors import UnknownAgent
from stepwell.v1 import tool_pb2
from stepwell_scheduler.app.upgrade_check import UnfinishedRuns, check_unfinished_runs, registered_tools
from stepwell_scheduler.calls.tool_call import is_hosted
from stepwell_scheduler.engine.agents import Agent, load_agents
from stepwell_scheduler.engine.effects import preset_effect
from stepwell_scheduler.engine.function_calls import name_of
from stepwell_scheduler.engine.inventory import Inventory, package_of, take_inventory, tools_of
from stepwell_scheduler.engine.loopback import instrument_sdk
from stepwell_scheduler.engine.project_auth import ProjectAuthFunctions
from stepwell_scheduler.engine.store_index import load_embedding_model
from stepwell_scheduler.http_api.project_app import ProjectApp
from stepwell_scheduler.policies.retries.models import load_fallbacks


@dataclass(frozen=True)
class Entry:
    """One tool in the report, with its effect, where it comes from, and the settings of its policy."""

    name: str
    effect: str
    source: str
    policy: dict[str, str]


@dataclass
class Report:
    """What `stepwell check` has found."""

    agents: dict[str, list[Entry]] = field(default_factory=dict)
    incomplete: list[str] = field(default_factory=list)
    """The agents that may have more tools than are listed."""
    unused: list[Entry] = field(default_factory=list)
    """The hosted tools that no agent has."""
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    runs: UnfinishedRuns | None = None
    """It is None unless the project was checked against a deployment."""


def check(
    settings: Settings,
    specs: Sequence[tool_pb2.Tool],
    problems: Sequence[str],
    against: str | None = None,
    only_agents: Collection[str] = (),
) -> Report:
    """`specs` and `problems` are what the gateway makes of the config. Raises ConfigError if a graph cannot load.

    `against` is the address of a deployment whose unfinished runs to check too: all, or those of `only_agents`.
    """
    for name in only_agents:
        if name not in settings.agents:
            raise UnknownAgent(f"this project has no agent {name!r:.80}{_hint(name, settings.agents)}")
    registered = asyncio.run(registered_tools(against)) if against else []
    report = Report(errors=list(problems))
    instrument_sdk()
    tools = [decode(Tool, spec) for spec in specs]
    hosted = {
        tool.name: Entry(tool.name, str(tool.effect).lower(), tool.source, _policy(settings, tool.name))
        for tool in tools
    }
    if not (settings.agents or hosted or problems):
        report.errors.append(
            "the config has no agent and no hosted tool, so there is nothing to serve; add [agents.NAME] with "
            'graph = "agent.py:graph" to stepwell.toml, or an entry to "graphs" in langgraph.json'
        )
    with offline_catalog([*registered, *tools]) as catalog:
        ProjectAuthFunctions.load(settings)
        for name, agent in (agents := load_agents(settings)).items():
            load_fallbacks(agent.spec, settings)
            try:
                found = asyncio.run(_inventory(agent))
            except Exception as error:
                found = Inventory(gaps=[f"its graph cannot be built outside a run: {error!r:.300}"])
            report.agents[name] = _entries(settings, found, hosted)
            if found.gaps:
                report.incomplete.append(name)
                report.warnings.append(
                    f"could not see all the tools of agent {name!r}: {'; '.join(found.gaps)}. "
                    "A tool with no [tools.NAME] table counts as write"
                )
        ProjectApp.load(settings)
    if settings.store.index:
        load_embedding_model(settings)
    if against:
        report.runs = asyncio.run(check_unfinished_runs(against, settings, agents, tools, only_agents))
    used = {entry.name: entry for entries in report.agents.values() for entry in entries}
    report.unused = [entry for name, entry in hosted.items() if name not in used]
    report.warnings += [
        f"a graph asks for the hosted tool {name!r}, which the config lacks{_hint(name, hosted)}; "
        "unless it is registered, the scheduler will not start"
        for name in sorted(catalog.missing)
    ]
    for name, entry in sorted((hosted | used).items()):
        # A Python tool's decorator declares its effect.
        if entry.effect == "write" and entry.source != "python" and name not in settings.tools:
            report.warnings.append(f"tool {name!r} is undeclared, so it counts as write; give [tools.{name}] an effect")
    report.warnings += _stray_policies(
        settings, {*hosted, *used, *catalog.missing, *(tool.name for tool in registered)}
    )
    for name, entries in report.agents.items():
        names = [entry.name for entry in entries]
        report.warnings += [*_forbidden_tools(settings, name, names), *_stray_guardrails(settings, name, names)]
    return report


async def _inventory(agent: Agent) -> Inventory:
    async with agent.graph("assistants.read", {"configurable": {}}, InMemorySaver(), InMemoryStore()) as graph:
        # A ready-made agent has the tools that the config gives it, and no others.
        if agent.settings.graph is None:
            return Inventory(tools_of(graph))
        inventory = take_inventory(graph, package_of(agent.settings.graph))
    if agent.is_dynamic:
        inventory.gaps.insert(0, "its factory may build another graph for each run")
    return inventory


def _entries(settings: Settings, found: Inventory, hosted: dict[str, Entry]) -> list[Entry]:
    entries = {name: _entry(settings, tool, hosted) for name, tool in found.tools.items()}
    for declared in found.functions:
        name = name_of(declared, settings.tools)
        effect = settings.tools.get(name, DEFAULT_POLICY).effect or declared.effect
        entries.setdefault(name, hosted.get(name) or Entry(name, effect, "python", _policy(settings, name)))
    return [entries[name] for name in sorted(entries)]


def _entry(settings: Settings, tool: BaseTool, hosted: dict[str, Entry]) -> Entry:
    if is_hosted(tool) and tool.name in hosted:
        return hosted[tool.name]
    policy = settings.tools.get(tool.name, DEFAULT_POLICY)
    return Entry(tool.name, policy.effect or preset_effect(tool, policy), "graph", _policy(settings, tool.name))


def _policy(settings: Settings, name: str) -> dict[str, str]:
    policy = settings.tools.get(name, DEFAULT_POLICY)
    values = policy.model_dump(mode="json", exclude_defaults=True)
    return {
        key: _spell(policy.rate if key == "rate" else values[key])
        for key in ToolPolicy.model_fields
        if key in values and key != "effect"
    }


def _spell(value: object) -> str:
    if isinstance(value, Rate):
        return f"{value.starts}/{value.seconds:g}s".replace("/1s", "/s")
    return f"{value:g}s" if isinstance(value, float) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _stray_policies(settings: Settings, tools: set[str]) -> Iterable[str]:
    for name, policy in settings.tools.items():
        if name not in tools and not policy.is_hosted:
            yield (
                f"[tools.{name}] matches no tool{_hint(name, tools)}, "
                "unless that tool is registered, or is called from outside a ToolNode"
            )
        if (fallback := policy.fallback_tool) and fallback not in tools:
            yield f"[tools.{name}] falls back on {fallback!r}, which is no tool{_hint(fallback, tools)}"
        for agent in policy.agents or ():
            if agent not in settings.agents:
                yield f"[tools.{name}] allows {agent!r}, which is no agent{_hint(agent, settings.agents)}"


def _forbidden_tools(settings: Settings, agent: str, tools: Sequence[str]) -> Iterable[str]:
    """A graph that several agents share may well have such a tool, but a ready-made agent's are its own list."""
    for tool in tools if settings.agents[agent].kind else ():
        if (allowed := settings.tools.get(tool, DEFAULT_POLICY).agents) is not None and agent not in allowed:
            yield f"agent {agent!r} has the tool {tool!r}, but is not among the `agents` of [tools.{tool}]"


def _stray_guardrails(settings: Settings, agent: str, tools: Sequence[str]) -> Iterable[str]:
    fallbacks = {policy.fallback_tool for name, policy in settings.tools.items() if name in tools}
    for name, guardrail in settings.agents[agent].guardrails.items():
        for tool in guardrail.tools:
            if tool not in tools and tool not in fallbacks:
                yield (
                    f"[agents.{agent}.guardrails.{name}] guards {tool!r}, which the agent lacks{_hint(tool, tools)}, "
                    "unless that tool is called from outside a ToolNode"
                )


def _hint(name: str, known: Iterable[str]) -> str:
    return "".join(f" (did you mean {near!r}?)" for near in difflib.get_close_matches(name, sorted(known), n=1))
