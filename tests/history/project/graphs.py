"""A graph that keeps an order, remembers a note, and pays. Its writes go to the file that LEDGER names."""

import os
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.graph import START, StateGraph, add_messages

from stepwell.testing import ScriptedChatModel

model = ScriptedChatModel(lambda messages: f"Noted: {messages[-1].text}")


@tool
def pay(order: Any) -> str:
    """Pay for an order."""
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(f"{order}\n")
    return f"paid {order}"


@tool
def price(order: Any) -> str:
    """Look a price up."""
    return f"the price of {order}"


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    order: Any
    note: list[str]


async def work(state):
    if "note" in state:
        await get_store().aput(tuple(state["note"]), "note", {"text": state["messages"][-1].text})
    if state.get("order"):
        await price.ainvoke({"order": state["order"]})
        await pay.ainvoke({"order": state["order"]})
    if state["messages"][-1].text == "Fail." and not Path(os.environ["LEDGER"]).with_name("mended").exists():
        raise RuntimeError("not mended")
    return {"messages": [await model.ainvoke(state["messages"])]}


shop = StateGraph(State).add_node(work).add_edge(START, "work").compile()
