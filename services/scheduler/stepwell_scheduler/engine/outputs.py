"""What a graph gives back of its state."""

from typing import Any

from langgraph.channels import UntrackedValue

from stepwell_scheduler.engine.agents import Graph


def output_of(graph: Graph, values: Any) -> Any:
    """Give the part of a graph's state that `invoke` returns."""
    if isinstance(graph.output_channels, str):
        return values
    return tracked(graph, {name: values[name] for name in graph.output_channels if name in values})


def tracked(graph: Graph, values: Any) -> Any:
    """Leave out the channels that the graph has asked never to be stored."""
    if isinstance(values, list):
        return [tracked(graph, item) for item in values]
    if isinstance(values, dict) and not isinstance(graph.output_channels, str):
        return {name: one for name, one in values.items() if not isinstance(graph.channels.get(name), UntrackedValue)}
    return values
