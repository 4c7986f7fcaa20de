"""Graphs that get ahead of their commits, and of the journal."""

import os
import signal
from typing import TypedDict

from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt
from probe import agate, note

from stepwell.testing import ScriptedChatModel

LAPS = 100


class State(TypedDict, total=False):
    value: int


@tool
async def pay(amount: int) -> int:
    """Make a payment."""
    await agate("pay", catch_up=False)
    return amount


@tool
async def quote() -> int:
    """Give a price, which is higher each time."""
    return note("quotes")


@tool
async def pay_and_crash(amount: int) -> int:
    """Make a payment. The first one kills the scheduler."""
    if note("payments") == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return amount


@task
async def pay_in_full(price):
    return await pay_and_crash.ainvoke({"amount": price})


@task
async def pay_in_part(price):
    return await pay_and_crash.ainvoke({"amount": price // 2})


@entrypoint()
async def choosing(_):
    await agate("before", catch_up=False)
    price = await quote.ainvoke({})
    return await (pay_in_full if price == 1 else pay_in_part)(price)


async def before(state):
    await agate("before", catch_up=False)
    return {"value": 0}


async def after(state):
    await agate("after", catch_up=False)


async def lap(state):
    note("laps")
    return {"value": state["value"] + 1}


async def _paying(state):
    return {"value": await pay.ainvoke({"amount": 5})}


async def _quoting(state):
    return {"value": await quote.ainvoke({})}


async def _asking(state):
    price = await quote.ainvoke({})
    interrupt(f"Is {price} too much?")
    return {"value": price}


async def _paying_the_quote(state):
    return {"value": await pay.ainvoke({"amount": await quote.ainvoke({})})}


async def _thinking(state):
    note("thinking")
    await ScriptedChatModel(lambda _: str(note("model"))).ainvoke("Go on.")


def _around(work):
    return StateGraph(State).add_sequence([before, ("work", work), after]).add_edge(START, "before")


thinking = _around(_thinking)
paying, quoting, asking, paying_the_quote = map(_around, (_paying, _quoting, _asking, _paying_the_quote))
laps = StateGraph(State).add_sequence([before, lap]).add_edge(START, "before")
laps.add_conditional_edges("lap", lambda state: END if state["value"] == LAPS else "lap")
