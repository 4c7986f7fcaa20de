"""Reads a graph's nodes and edges, and those of its subgraphs."""

from langgraph.pregel import Pregel

from stepwell.v1.assistant_pb2 import GraphShape
from stepwell_scheduler.engine.agents import Graph

# A graph can be its own subgraph.
_DEPTH = 4


async def shape_of(graph: Graph, depth: int = _DEPTH) -> GraphShape:
    drawn, shape = await graph.aget_graph(), GraphShape()
    subgraphs = dict(graph.get_subgraphs()) if depth else {}
    for name in drawn.nodes:
        node = shape.nodes.add(name=name)
        # A RemoteGraph would have to ask its server.
        if isinstance(subgraph := subgraphs.get(name), Pregel):
            node.subgraph.CopyFrom(await shape_of(subgraph, depth - 1))
    for edge in drawn.edges:
        label = "" if edge.data is None else str(edge.data)
        shape.edges.add(source=edge.source, target=edge.target, conditional=edge.conditional, label=label)
    return shape
