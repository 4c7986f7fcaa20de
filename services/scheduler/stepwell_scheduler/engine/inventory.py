"""Finds a graph's tools without running it, and the places where it may have more."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.tools import BaseTool, tool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

from stepwell._tools.declaration import ToolDeclaration
from stepwell_scheduler.engine.reachability import OTHER_FRAMEWORKS, Walker, module_of, words_in

_BUILDERS = {
    *("ToolNode", "StructuredTool", "Tool", "as_tool", "get_tools", "load_mcp_tools", "hosted_tools"),
    *("create_agent", "create_react_agent", "create_deep_agent", "create_react", "create_pipeline", "AgentExecutor"),
}
_CALLS = {"invoke", "ainvoke", "stream", "astream", "batch", "abatch", "arun"}
_TOOL_WRAPPERS = ("wrap_tool_call", "awrap_tool_call")
_FRAMEWORK = {"langgraph", "langchain_core", "pydantic", "pydantic_core", "typing_extensions"}
"""Like the standard library, these bring no model and no tool of their own."""


def tools_of(graph: Any) -> dict[str, BaseTool]:
    """Give the tools of its ToolNodes, in subgraphs too. A tool that a node calls by hand cannot be seen."""
    tools: dict[str, BaseTool] = {}
    for part in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
        for node in getattr(part, "nodes", {}).values():
            if isinstance(node.bound, ToolNode):
                tools |= node.bound.tools_by_name
    return tools


@dataclass
class Inventory:
    """What a graph's code shows of its tools."""

    tools: dict[str, BaseTool] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    """Why there may be others."""
    functions: list[ToolDeclaration] = field(default_factory=list)
    """The plain functions that are declared as tools. A LangChain tool may be made of one."""


def package_of(place: str) -> str:
    """Give the package of a graph that the config names as "module:name"."""
    return place.partition(":")[0].partition(".")[0]


def take_inventory(graph: Any, package: str) -> Inventory:
    """Unlike `tools_of`, this also follows the code of nodes, tools and middleware. `package` is the project's."""
    walker, inventory, loose, is_plain = Walker(package), Inventory(), dict[str, tuple[str, BaseTool]](), True
    for node, value in _reachable(walker, graph):
        # By its class, since a lazy proxy could do anything when `isinstance` asks it.
        bases = type(value).__mro__
        if ToolNode in bases:
            inventory.tools |= value.tools_by_name
        elif BaseTool in bases:
            loose.setdefault(value.name, (node, value))
        elif type(value) is FunctionType and (declared := ToolDeclaration.of(value)):
            inventory.functions.append(declared)
        elif gap := _gap(walker, value):
            inventory.gaps.append(f"node {node!r} {gap}")
        is_plain = is_plain and _is_plain(walker, value)
    for name in sorted(loose.keys() - inventory.tools.keys()):
        node, inventory.tools[name] = loose[name]
        inventory.gaps.append(f"node {node!r} uses tools outside a ToolNode")
    if not (inventory.tools or inventory.functions or inventory.gaps or is_plain):
        inventory.gaps.append("no tool was found, in a graph that may call a model or a tool")
    inventory.gaps = list(dict.fromkeys(inventory.gaps))
    return inventory


def _reachable(walker: Walker, graph: Any) -> Iterator[tuple[str, Any]]:
    """Give each object, with the name of the first node that reaches it."""
    graphs = [graph]
    for part in graphs:
        for name, node in part.nodes.items():
            for value in walker.walk([node.bound, node.writers]):
                if Pregel in type(value).__mro__:
                    graphs.append(value)
                yield name, value


def _gap(walker: Walker, value: Any) -> str | None:
    bases = type(value).__mro__
    if PregelProtocol in bases and Pregel not in bases:
        return "calls a remote graph"
    if module_of(value).partition(".")[0] in OTHER_FRAMEWORKS and not walker.is_own(value):
        return "runs another framework, of whose tools only the declared functions are listed"
    if type(value) is not FunctionType:
        return None
    wraps_tools = value.__code__.co_name in _TOOL_WRAPPERS
    if not (wraps_tools or walker.is_own(value)):
        return None
    words = words_in(value)
    calls = bool(words & _CALLS)
    if {"override", "tool"} <= words or (calls and (wraps_tools or "tool_call" in words)):
        return "has middleware that can add tools during a run"
    if words & _BUILDERS or any(value.__globals__.get(name) is tool for name in value.__code__.co_names):
        return "builds tools or an agent during a run"
    if calls and words & {"import_module", "__import__"}:
        return "calls something that it imports during a run"
    if "tool_calls" in words and (
        (calls and words & {"name", "args"}) or ("args" in words and words & {"ToolMessage", "tool_call_id"})
    ):
        return "may call tools by hand"
    return None


def _is_plain(walker: Walker, value: Any) -> bool:
    """Say whether this is surely no model, and no way to reach a model or a tool."""
    if BaseLanguageModel in (value if issubclass(type(value), type) else type(value)).__mro__:
        return False
    if walker.is_own(value):
        return type(value) is not FunctionType or not words_in(value) & _CALLS
    package = module_of(value).partition(".")[0]
    return package in _FRAMEWORK or package in sys.stdlib_module_names
