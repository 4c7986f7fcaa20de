"""Agents that leave every kind of data in Redis. Their writes go to the file that LEDGER names."""

import asyncio
import os
from pathlib import Path
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from stepwell.agents import arun_agent
from stepwell.testing import ScriptedChatModel, tool_call


def record(line):
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(f"{line}\n")
    return f"did {line}"


def is_mended():
    return Path(os.environ["LEDGER"]).with_name("mended").exists()


@tool
def pay(order: str) -> str:
    """Pay for an order."""
    return record(f"pay {order}")


@tool
def refund(order: str) -> str:
    """Refund an order."""
    return record(f"refund {order}")


@tool
async def hang(order: str) -> str:
    """Never return."""
    return await asyncio.Future()


@tool
async def rest(order: str) -> str:
    """Wait for the test."""
    while not is_mended():  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return f"did rest {order}"


def obey(messages):
    """To "pay a, refund b" it makes those calls in turn, and then repeats their results."""
    start = max(index for index, message in enumerate(messages) if message.type == "human")
    orders = [order.split() for order in messages[start].text.split(", ")]
    results = [message.text for message in messages[start:] if message.type == "tool"]
    if len(results) == len(orders):
        return ", ".join(results)
    name, order = orders[len(results)]
    return tool_call(name, order=order)


class State(TypedDict, total=False):
    given: Any
    result: Any


def one_node(function):
    return StateGraph(State).add_node("work", function).add_edge(START, "work").compile()


shop = create_agent(ScriptedChatModel(obey), [pay, refund, hang, rest])


@one_node
async def ask(state):
    return {"result": interrupt(state["given"])}


@one_node
async def draft(state):
    reply = await ScriptedChatModel(lambda _: "a later draft" if is_mended() else "the first draft").ainvoke("Write.")
    interrupt("Send it?")
    return {"result": reply.text}


@one_node
async def parent(state):
    paid = await arun_agent("shop", {"messages": [("user", "pay child")]})
    asked = await arun_agent("ask", {"given": "Which child?"})
    return {"result": [paid.output["messages"][-1]["content"], asked.output["result"]]}


@one_node
async def fragile(state):
    if not is_mended():
        raise RuntimeError("not mended")
    return {"result": "mended"}


@one_node
async def notes(state):
    for key, value in state["given"].items():
        await get_store().aput(("notes", "{ann}:🙂"), key, value)
    return {"result": {item.key: item.value for item in await get_store().asearch(("notes",))}}
