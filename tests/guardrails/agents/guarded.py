"""The model's replies are dictated backwards, so that an input never holds the text that a rule looks for."""

import asyncio
import json

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

model = ChatOpenAI(model="gpt-4o-mini")


@tool
def mirror(text: str) -> str:
    """Give the text backwards."""
    return text[::-1]


@tool
def send(text: str) -> str:
    """Give the text in upper case, with spaces that hide it from the rules."""
    return " ".join(text.upper())


@tool
def crash(text: str) -> str:
    """Raise the text backwards."""
    raise LookupError(text[::-1])


TOOLS = [mirror, send, crash]
agent = create_agent(model, TOOLS)


def _joined(chunks):
    return sum(chunks[1:], chunks[0])


async def _astream(bound, messages):
    return _joined([chunk async for chunk in bound.astream(messages)])


async def _aevents(bound, messages):
    return await (await bound.astream_events(messages, version="v3"))


WAYS = {
    "invoke": lambda bound, messages: asyncio.to_thread(bound.invoke, messages),
    "ainvoke": lambda bound, messages: bound.ainvoke(messages),
    "stream": lambda bound, messages: asyncio.to_thread(lambda: _joined(list(bound.stream(messages)))),
    "astream": _astream,
    "events": lambda bound, messages: asyncio.to_thread(lambda: bound.stream_events(messages, version="v3").output),
    "aevents": _aevents,
}


class State(MessagesState):
    way: str


async def ask(state: State):
    return {"messages": [await WAYS[state.get("way", "ainvoke")](model.bind_tools(TOOLS), state["messages"])]}


by_hand = StateGraph(State).add_node(ask).add_node("tools", ToolNode(TOOLS, handle_tool_errors=LookupError))
by_hand.add_edge(START, "ask").add_conditional_edges("ask", tools_condition).add_edge("tools", "ask")


def call_directly(state: MessagesState):
    try:
        return {"messages": [HumanMessage(send.invoke({"text": json.loads(state["messages"][-1].text[::-1])[0]}))]}
    except BaseException:
        return {"messages": [HumanMessage("swallowed")]}


direct = StateGraph(MessagesState).add_node(call_directly).add_edge(START, "call_directly")
asking = StateGraph(MessagesState).add_node("ask", lambda _: {"messages": [interrupt("who?")]}).add_edge(START, "ask")


def fragile(text):
    if "boom" in text:
        raise ValueError(text)
    return "shout" in text


async def stuck(text):
    if "hang" in text:
        await asyncio.Event().wait()
    return [(0, 4)] if text.startswith("PIN") else []
