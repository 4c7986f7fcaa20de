"""Graphs that a test steers by what it says. A reply stops at the word "two" until the file `gate` exists."""

import asyncio
import operator
from pathlib import Path
from typing import Annotated

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.config import get_config, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt

from stepwell.testing import ScriptedChatModel, tool_call


class Halting(ScriptedChatModel):
    async def _astream(self, *args, **options):
        async for chunk in super()._astream(*args, **options):
            gate = get_config()["configurable"].get("gate")
            while gate and chunk.text == "two " and not Path(gate).exists():  # noqa: ASYNC110, ASYNC240
                await asyncio.sleep(0.02)
            yield chunk


def reply(messages):
    if (last := messages[-1]).type == "tool":
        return last.text
    match last.text.split(" ", 1):
        case ["pay", what]:
            return tool_call("pay", what=what)
        case ["delegate", what]:
            return tool_call("task", description=what, subagent_type="counter")
        case ["fail"]:
            return ValueError("it broke")
    return "one two three"


model = Halting(reply)
counter = create_agent(model)


@tool
def pay(what: str) -> str:
    """Pay, once a person has approved."""
    return f"paid {what}"


@tool
async def task(description: str, subagent_type: str) -> str:
    """Ask a sub-agent, as Deep Agents does."""
    answer = await counter.ainvoke({"messages": [("user", description)]})
    return f"it said {answer['messages'][-1].text}"


chat = create_agent(model, [pay, task])


async def sing(state: MessagesState):
    return {"messages": [await model.ainvoke(state["messages"])]}


choir = StateGraph(MessagesState).add_node(sing)
choir.add_conditional_edges(START, lambda state: [Send("sing", state)] * 2)


class Form(MessagesState):
    answers: Annotated[list, operator.add]


def asking(question):
    def ask(state: Form):
        get_stream_writer()({"asking": question})
        return {"answers": [interrupt(question)]}

    return ask


form = StateGraph(Form)
for name in ("name", "town"):
    form.add_node(name, asking(name)).add_edge(START, name)
