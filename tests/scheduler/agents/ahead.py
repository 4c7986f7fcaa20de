"""Graphs that get ahead of their commits, and of the journal."""

import asyncio
import os
import signal
from typing import TypedDict

from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt
from probe import agate, gate, note

from stepwell.testing import ScriptedChatModel
from stepwell_scheduler.concurrency.blocking import run_blocking, wait
from stepwell_scheduler.engine.active_run import ACTIVE_RUN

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


@tool
def pay_in_time(amount: int) -> int:
    """Make a payment, with a timeout."""
    gate("pay")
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


def _paying_in_time(state):
    return {"value": pay_in_time.invoke({"amount": 5})}


async def _giving_up(state):
    returning = asyncio.Event()

    @tool
    async def file_a_draft() -> None:
        """Call a model, and leave something to commit."""
        await _thinking(state)
        await agate("file")
        get_stream_writer()("filed")
        returning.set()

    filing = asyncio.create_task(file_a_draft.ainvoke({}))
    filing.add_done_callback(lambda _: returning.set())
    await returning.wait()
    await asyncio.wait([filing], timeout=1)
    note("cancelled", filing.cancel())


async def _blocking_a_batch(state):
    """Asks for a commit that is to leave with its batch, and then waits for it as a sync call does."""
    checkpoints = ACTIVE_RUN.get().context.checkpoints

    async def flush():
        return checkpoints.committer.flush().result(10)

    await wait(checkpoints.committer.flush())
    await checkpoints.bridge.wait_for_batch()
    checkpoints.committer.ask_for_news()
    run_blocking(flush())
    return {"value": 1}


def _around(work):
    return StateGraph(State).add_sequence([before, ("work", work), after]).add_edge(START, "before")


thinking, giving_up, blocking_a_batch = map(_around, (_thinking, _giving_up, _blocking_a_batch))
paying_in_time = _around(_paying_in_time)
paying, quoting, asking, paying_the_quote = map(_around, (_paying, _quoting, _asking, _paying_the_quote))
laps = StateGraph(State).add_sequence([before, lap]).add_edge(START, "before")
laps.add_conditional_edges("lap", lambda state: END if state["value"] == LAPS else "lap")
