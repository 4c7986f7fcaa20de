"""Graphs that a test steers by their input. A gate is a file: whoever waits at one goes on once it exists."""

import asyncio
from pathlib import Path
from typing import Literal

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

from stepwell.agents import arun_agent
from stepwell.testing import ScriptedChatModel, tool_call


@tool
def pay(what: str) -> str:
    """Add a line to a file, once a person has approved."""
    with Path(what).open("a") as file:
        file.write("paid\n")
    return "paid"


@tool
def ask(what: str) -> str:
    """Ask the user."""
    return f"heard {interrupt(what)}"


def reply(messages):
    """To "ask x,pay y" it calls those tools, and then it repeats their results."""
    if messages[-1].type == "tool":
        return " and ".join(one.text for one in messages if one.type == "tool")
    wanted = [part.split(" ", 1) for part in messages[-1].text.split(",")]
    if wanted[0][0] in ("ask", "pay"):
        return [tool_call(name, what=what) for name, what in wanted]
    return " ".join(one.text for one in messages if one.type == "human")


class Desk(MessagesState):
    notes: str


def draw(state: Desk):
    picture = [{"type": "text", "text": "Here."}, {"type": "image", "base64": "AAAA", "mime_type": "image/png"}]
    return {"notes": "jottings", "messages": [AIMessage(picture)] * (state["messages"][-1].text == "draw")}


chat = StateGraph(Desk).add_edge(START, "talk")
chat.add_sequence([("talk", create_agent(ScriptedChatModel(reply), [ask, pay])), draw])


class Order(BaseModel):
    mode: Literal["plain", "twice", "form", "nested", "fail"]
    gate: str = ""
    tone: str = "a secret prompt"
    session_id: int = 0


class Outcome(TypedDict, total=False):
    answer: object


class Seat(BaseModel):
    row: int
    side: Literal["left", "right"]
    wish: str | None = None


async def work(order: Order):
    get_stream_writer()("halfway")
    return {}


async def finish(order: Order):
    while order.gate and not Path(order.gate).exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.02)
    match order.mode:
        case "twice":
            return {"answer": [interrupt("First?"), interrupt("Sure?", response_schema=bool)]}
        case "form":
            return {"answer": interrupt({"question": "Which seat?"}, response_schema=Seat).model_dump()}
        case "nested":
            return {"answer": interrupt("Which seats?", response_schema=list[Seat])[0].row}
        case "fail":
            raise ValueError("it broke inside")
    return {"answer": order.session_id}


flow = StateGraph(Order, output_schema=Outcome).add_sequence([work, finish]).add_edge(START, "work")
careful = flow.compile(interrupt_before=["finish"])


async def delegate(state: MessagesState):
    child = await arun_agent("chat", {"messages": [("user", state["messages"][-1].text)]})
    return {"messages": [("ai", child.output["messages"][-1]["content"])]}


boss = StateGraph(MessagesState).add_node(delegate).add_edge(START, "delegate")


@entrypoint()
def total(numbers: list[int]):
    return sum(numbers)
