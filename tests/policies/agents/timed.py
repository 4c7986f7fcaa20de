"""A node with an `idle_timeout`, whose input says what it waits for. Its time passes only when a test says so."""

import asyncio
import os
import time
from pathlib import Path
from types import SimpleNamespace

from guarded import TOOLS, named, slow
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.config import get_config
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.pregel import _retry
from langgraph.types import TimeoutPolicy
from probe import SESSION, agate, note
from shapes import State, chain

from stepwell.agents import arun_agent
from stepwell.testing import ScriptedChatModel
from stepwell.tools import hosted_tools
from stepwell_scheduler.policies.idle import clock as idle

IDLE_SECONDS = 0.05
HOURS = Path(os.environ["PROBE_DIR"], "hours")


def now():
    """Each byte of the file is an hour."""
    return 3600.0 * HOURS.stat().st_size if HOURS.exists() else 0.0


idle.time = _retry.time = SimpleNamespace(**vars(time) | {"monotonic": now})


class Held(ScriptedChatModel):
    async def _astream(self, *args, **options):
        await agate("slow")
        async for chunk in super()._astream(*args, **options):
            yield chunk

    async def _agenerate(self, *args, **options):
        await agate("slow")
        return await super()._agenerate(*args, **options)


tools = {tool.name: tool for tool in (*TOOLS, *hosted_tools(["stall_for_long"]), named("one_at_a_time", slow))}
model = ScriptedChatModel(["Hello."])
summariser = Held(lambda _: "<summary>They talked.</summary>")
client = ChatOpenAI(model="any", api_key="unused")
background = set()


async def linger(state):
    SESSION.set(state.get("value", ""))
    await agate("slow")


async def note_the_commit():
    """The subgraph needs only a few turns of the event loop to get from its node to its checkpoint."""
    for _ in range(200):
        await asyncio.sleep(0)
    note("committing")


async def first(state):
    await agate("first")
    background.add(asyncio.create_task(note_the_commit()))


child = chain(linger)
subgraph = chain(first, linger).compile()


def take_turn():
    return tools["one_at_a_time"].ainvoke({})


@task
async def in_a_task():
    await take_turn()


async def call_and_linger():
    await model.ainvoke("go")
    await agate("slow")


WAITS = {
    "permit": take_turn,
    "permit in a task": in_a_task,
    "permit in a timed subgraph": lambda: graph(get_config()).ainvoke({"value": "permit"}),
    "gateway": lambda: tools["counter"].ainvoke({}),
    "model's turn": lambda: model.ainvoke("go"),
    "model's turn on a thread": lambda: asyncio.get_running_loop().run_in_executor(None, model.invoke, "go"),
    "back-off": lambda: client.ainvoke("go"),
    "child": lambda: arun_agent("child", {"value": get_config()["configurable"]["thread_id"]}),
    "summary": lambda: model.ainvoke([HumanMessage("Hi"), AIMessage("Hi")] * 8 + [HumanMessage("go")]),
    "commit": lambda: subgraph.ainvoke({}),
    "own code": call_and_linger,
    "model": lambda: Held(["Hello."]).ainvoke("go"),
    "tool": lambda: named("plain_read", slow).ainvoke({}),
    "hosted tool": lambda: tools["stall_for_long"].ainvoke({"seconds": 600}),
    "tool ahead of another": lambda: asyncio.gather(take_turn(), take_turn()),
    "many permits": lambda: asyncio.gather(*(take_turn() for _ in range(30))),
}


async def note_survival(start):
    """Timers fire in order, so the node's watchdog has seen the new time before this ends."""
    while now() == start:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    await asyncio.sleep(2 * IDLE_SECONDS)
    await asyncio.sleep(IDLE_SECONDS)
    note("survived")


async def wait(state):
    witness = asyncio.create_task(note_survival(now()))
    try:
        await WAITS[state["value"]]()
    finally:
        witness.cancel()


def graph(config):
    timeout = None if config["configurable"].get("untimed") else TimeoutPolicy(idle_timeout=IDLE_SECONDS)
    return StateGraph(State).add_node(wait, timeout=timeout).add_edge(START, "wait").compile()
