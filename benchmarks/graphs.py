"""The graphs that every system runs. Nodes and routes are async, since LangGraph sends sync ones to a thread."""

import asyncio
import os
import secrets
import time
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer

from benchmarks.provider import ADDRESS_VARIABLE
from stepwell.testing import ScriptedChatModel, tool_call

ROUNDS = 5


def noise(size):
    """Random text, so that compression flatters no system."""
    return secrets.token_urlsafe(size)[:size]


def _rounds(delay):
    async def model(state):
        if delay:
            await asyncio.sleep(delay)
        done = len(state["messages"]) // 2
        if done == ROUNDS:
            return {"messages": [AIMessage("Done.")]}
        return {"messages": [AIMessage("", tool_calls=[{"name": "fetch", "args": {"page": done}, "id": f"c{done}"}])]}

    async def tools(state):
        return {"messages": [ToolMessage(noise(1024), tool_call_id=state["messages"][-1].tool_calls[0]["id"])]}

    async def route(state):
        return "tools" if state["messages"][-1].tool_calls else END

    builder = StateGraph(MessagesState).add_node(model).add_node(tools)
    return builder.add_edge(START, "model").add_conditional_edges("model", route).add_edge("tools", "model").compile()


@tool
async def fetch(page: int) -> str:
    """Fetch a page."""
    return noise(1024)


_talker = ScriptedChatModel(lambda _: noise(1024))


async def answer(state):
    """Calls a model, so that each turn leaves tokens and a trace whose input is the whole conversation."""
    return {"messages": [await _talker.ainvoke(state["messages"])]}


def _with_deltas(**options):
    """The graph `long`, on LangGraph's channel that stores only each step's new messages."""

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(_messages_delta_reducer, **options)]

    return StateGraph(State).add_node(answer).add_edge(START, "answer").compile()


lean = _rounds(delay=0)
slow = _rounds(delay=0.2)
guarded = create_agent(ScriptedChatModel([*(tool_call("fetch", page=n) for n in range(ROUNDS)), "Done."]), [fetch])
long = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
long_delta = _with_deltas()
long_delta_sparse = _with_deltas(snapshot_frequency=1000)

# Without a provider the URL has no host, so nothing can be sent. LangChain asks for usage by itself only at OpenAI's.
_provider = os.environ.get(ADDRESS_VARIABLE, "http:///")
real = create_agent(ChatOpenAI(model="gpt-4o-mini", base_url=_provider, api_key="unused", stream_usage=True), [fetch])


def _words(messages):
    """As many as are asked for. The first is the time at which the model gave it."""
    return " ".join([str(time.time()), *(noise(4) for _ in range(int(messages[-1].text) - 1))])


writer = ScriptedChatModel(_words, delay=0.05, token_delay=0.025)
streaming = create_agent(writer)

_gate = asyncio.Event()


class _GatedModel(ScriptedChatModel):
    """As slow as a measurement needs: no streamed call is answered until one says "go"."""

    async def _astream(self, messages, *args, **options):
        if messages[-1].text == "go":
            _gate.set()
        await _gate.wait()
        async for piece in super()._astream(messages, *args, **options):
            yield piece


gated = create_agent(_GatedModel(["Done."]), [fetch])
