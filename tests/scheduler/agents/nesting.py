"""Graphs that nest, block and fan out in the ways that can trip a runtime up."""

import asyncio
import secrets

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, Send
from probe import SESSION, agate, note
from pydantic import BaseModel
from shapes import State, chain, one, three, two
from tools import TOOLS, gated, model, refund

from stepwell.testing import ScriptedChatModel

steps = chain(one, two, three).compile()
talker = ScriptedChatModel(["a b c"], delay=0.05)


@tool
async def errand() -> str:
    """Do something, and then run a subgraph."""
    note("errands")
    return str((await steps.ainvoke({}))["log"])


async def run_errand(state):
    return {"value": await errand.ainvoke({})}


async def forgive(state):
    try:
        return {"value": (await steps.ainvoke({}))["log"]}
    except Exception as error:
        return {"value": repr(error)}


def side_by_side(*nodes):
    builder = StateGraph(State)
    for index, node in enumerate(nodes):
        builder.add_node(f"node{index}", node).add_edge(START, f"node{index}")
    return builder


async def ask(state):
    return {"log": [(await talker.ainvoke("go")).text]}


async def batch_on_the_loop(state):
    await asyncio.sleep(0.02)
    return {"log": [reply.text for reply in talker.batch(["go", "go"])]}


async def ask_while_reading(state):
    return {"log": [(await talker.ainvoke("go")).text async for _ in talker.astream("go")]}


def zip_streams(state):
    return {
        "log": [
            "".join(chunk.text for chunk in chunks)
            for chunks in zip(*(talker.stream("go") for _ in range(3)), strict=True)
        ]
    }


async def write(state):
    return {"log": [await refund.ainvoke({"order": 1})]}


async def fail_once(state):
    await agate("fail")
    if note("failures") == 1:
        raise ValueError("once")


async def stutter(state):
    reply = await talker.ainvoke("go")
    if note("stutters") == 1:
        raise ConnectionError
    return {"value": reply.text}


def odd(state):
    return {"value": {"pairs": {(1, 2): "x"}, "fine": 1}}


errands, forgiving, zipped, odd_values = map(chain, (run_errand, forgive, zip_streams, odd))
blocked, reading = side_by_side(ask, ask, batch_on_the_loop), side_by_side(ask_while_reading, ask_while_reading)
neighbours = side_by_side(write, fail_once)
stuttering = (
    StateGraph(State).add_node(stutter, retry_policy=RetryPolicy(initial_interval=0.01)).add_edge(START, "stutter")
)
fan_out = StateGraph(State).add_node(ask).add_conditional_edges(START, lambda _: [Send("ask", {})] * 12)


def delegating(checkpointer, config):
    async def delegate(state):
        SESSION.set(get_config()["configurable"]["thread_id"])
        inner = create_agent(model, TOOLS, middleware=[gated], checkpointer=checkpointer)
        return await inner.ainvoke(state, config)

    return chain(delegate, state=MessagesState)


unsaved, own_thread = delegating(False, None), delegating(InMemorySaver(), {"configurable": {"thread_id": "own"}})


def remembering():
    inner = create_agent(ChatOpenAI(model="any"), TOOLS, checkpointer=True)

    async def consult(state):
        return {"messages": (await inner.ainvoke({"messages": state["messages"][-1:]}))["messages"][-1:]}

    return chain(consult, state=MessagesState)


class Typed(BaseModel):
    count: int = 0


def add_one(state):
    return {"count": state.count + 1}


typed = chain(add_one, state=Typed)


class Rendezvous(ScriptedChatModel):
    """Answers once a given number of calls are waiting for it."""

    waiting: list = []

    async def _astream(self, messages, *args, **options):
        self.waiting.append(turn := asyncio.Event())
        if len(self.waiting) == int(messages[0].text):
            for event in self.waiting:
                event.set()
        await turn.wait()
        async for chunk in super()._astream(messages):
            yield chunk


_rendezvous = Rendezvous(["all here"])


async def gather(state):
    await _rendezvous.ainvoke(str(state["value"]))


crowd = chain(gather)
_chatty = ScriptedChatModel(lambda _: secrets.token_urlsafe(768))


async def reply(state):
    return {"messages": [await _chatty.ainvoke(state["messages"])]}


chatty = chain(reply, state=MessagesState)
