"""An agent that answers with something from each kind of file that its project has."""

import importlib
import os
import time
from pathlib import Path
from typing import TypedDict

import learned
import shared
import words
from langchain_core.tools import tool
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from stepwell.tools import hosted_tools

HERE = Path(__file__).parent
PROMPT = (HERE / "prompt.txt").read_text().strip()
MEMORY = (HERE / "memory.json").read_text()
(QUOTE,) = hosted_tools(["quote"])


class State(TypedDict, total=False):
    gate: str
    ask: bool
    learn: bool
    seen: list[str]


@tool
def pay(gate: str) -> str:
    """Pay, once the gate exists."""
    with Path(f"{gate}.log").open("a", buffering=1) as log:
        log.write("began\n")
        while not Path(gate).exists():
            time.sleep(0.02)
        log.write("ended\n")
    return "paid"


def act(state):
    if state.get("gate"):
        pay.invoke({"gate": state["gate"]})
    if state.get("ask"):
        interrupt("Go on?")
    if state.get("learn"):
        (HERE / "memory.json").write_text('{"learned": true}')
        (HERE / "draft").write_text(f"NAME = {learned.NAME + '!'!r}")
        (HERE / "draft").replace(HERE / "learned.py")
        (HERE / "pyproject.toml").write_text("")
    return {}


def answer(state):
    lazy, quoted = importlib.import_module("lazy"), QUOTE.invoke({})
    variables = os.environ["COLOUR"], f"limit {DEFAULT_RECURSION_LIMIT}"
    return {"seen": [words.NAME, shared.NAME, lazy.NAME, PROMPT, *variables, quoted, QUOTE.description]}


graph = StateGraph(State).add_sequence([act, answer]).add_edge(START, "act")
