"""Graphs that report the config and the context that they get."""

import os
import signal
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from typing_extensions import TypedDict


class State(TypedDict, total=False):
    do: str
    marker: str
    saw: dict[str, Any]


def report(state: State, config: RunnableConfig, runtime: Runtime):
    if state.get("do") == "ask":
        interrupt("Go on?")
    if state.get("marker") and not (marker := Path(state["marker"])).exists():
        marker.touch()
        if state["do"] == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        raise ValueError("not yet")
    if state.get("do") == "keep quiet":
        return {"saw": {"keys": sorted(runtime.context or {})}}
    named = {key: config["configurable"].get(key) for key in ("prompt", "tone", "user_id", "assistant_id")}
    saw = {key: config.get(key) for key in ("tags", "recursion_limit", "metadata")}
    return {"saw": saw | {"configurable": named, "context": runtime.context}}


def _with_node(name):
    return StateGraph(State).add_node(name, report).add_edge(START, name).compile()


def make_graph(config: RunnableConfig):
    return _with_node(config["configurable"].get("node", "plain"))


graph = _with_node("report")
