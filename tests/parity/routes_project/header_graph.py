from typing import Any, TypedDict

from langgraph.graph import START, StateGraph


class State(TypedDict, total=False):
    saw: Any


def look(state, config, runtime):
    headers = {key: value for key, value in config["configurable"].items() if "-" in key}
    return {"saw": {"configurable": headers, "context": runtime.context or None}}


graph = StateGraph(State).add_node(look).add_edge(START, "look").compile()
