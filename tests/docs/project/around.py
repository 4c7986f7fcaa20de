"""A graph around the node of docs/guides/child-runs.md."""

from typing import TypedDict

from langgraph.graph import START, StateGraph
from research import research


class State(TypedDict):
    topics: list[str]
    notes: list[str]


research_graph = StateGraph(State).add_node(research).add_edge(START, "research")
