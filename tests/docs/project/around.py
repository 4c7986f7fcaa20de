"""Graphs around the nodes of docs/guides/child-runs.md and docs/guides/graphs.md."""

from typing import TypedDict

from greeting import greet
from langgraph.graph import START, MessagesState, StateGraph
from research import research


class State(TypedDict):
    topics: list[str]
    notes: list[str]


research_graph = StateGraph(State).add_node(research).add_edge(START, "research")
greeting_graph = StateGraph(MessagesState).add_node(greet).add_edge(START, "greet")
