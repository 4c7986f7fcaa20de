"""Graphs with each kind of history. Writes go to the file that LEDGER names."""

import operator
import os
from pathlib import Path
from typing import Annotated, Any, TypedDict

import parcels
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from stepwell.agents import run_agent


def one_step(state, node, **options):
    return StateGraph(state).add_node(node).add_edge(START, node.__name__).compile(**options)


class Chat(MessagesState, total=False):
    topic: str
    private: str


class Said(MessagesState, total=False):
    topic: str


def answer(state):
    said = state["messages"][-1].text
    if said == "Ask.":
        said = interrupt("Sure?")
    return {"messages": [("ai", f"Noted: {said}")], "private": "INSIDE"}


chat = StateGraph(Chat, input_schema=Said, output_schema=Said).add_node(answer).add_edge(START, "answer").compile()


def extend(held, writes):
    return [*held, *(item for write in writes for item in write)]


class Notes(TypedDict, total=False):
    often: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]
    seldom: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]
    visits: int


class Memory(TypedDict):
    seen: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]


def remember(state):
    return {"seen": ["visit"]}


memory = one_step(Memory, remember, checkpointer=True)
scratch = one_step(Memory, remember)


def visit(state):
    return {"visits": memory.invoke({"seen": ["call"]})["seen"].count("visit"), "often": ["visited"]}


def scribble(state):
    return {"seldom": scratch.invoke({"seen": []})["seen"]}


notebook = StateGraph(Notes).add_sequence([visit, scribble]).add_edge(START, "visit").compile()


@tool
def pay(order: str) -> str:
    """Pay for an order."""
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(f"{order}\n")
    return f"paid {order}"


class Orders(TypedDict):
    orders: Annotated[list, operator.add]


def charge(state):
    if (order := state["orders"][-1]) != "free":
        pay.invoke({"order": order})


def confirm(state):
    order = state["orders"][-1]
    if order.startswith("broken") and not Path(os.environ["LEDGER"]).with_name(order).exists():
        raise RuntimeError("not mended")
    for _ in range(order.count("asking")):
        interrupt("Sure?")


till = StateGraph(Orders).add_sequence([charge, confirm]).add_edge(START, "charge").compile()


def sell(state):
    till.invoke(state)


payer = one_step(Orders, sell)


class Kept(TypedDict, total=False):
    things: Any
    opaque: Any
    found: list[str]


def keep(state):
    if "things" not in state:
        return {"things": [parcels.Listed("a"), parcels.Unlisted("b")], "opaque": parcels.Opaque("c")}
    return {"found": [type(one).__name__ for one in (*state["things"], state["opaque"])]}


keeper = one_step(Kept, keep)


def delegate(state):
    run_agent("chat", {"messages": ["Hi."]})


boss = one_step(Kept, delegate)
