"""Finds a graph's tools without running it."""

from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode


def tools_of(graph: Any) -> dict[str, BaseTool]:
    """Those of its ToolNodes, in subgraphs too. A tool that a node calls by hand cannot be seen."""
    tools: dict[str, BaseTool] = {}
    for part in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
        for node in getattr(part, "nodes", {}).values():
            if isinstance(node.bound, ToolNode):
                tools |= node.bound.tools_by_name
    return tools
