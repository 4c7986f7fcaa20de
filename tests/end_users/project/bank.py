"""Agents whose insides are all marked with the word INSIDE."""

import json
from dataclasses import dataclass
from typing import TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage, convert_to_messages
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from langgraph_sdk import get_client
from pydantic import BaseModel, Field

from stepwell.agents import arun_agent
from stepwell.testing import ScriptedChatModel, tool_call
from stepwell.tools import hosted_tools


def reply(messages):
    """To "TOOL TEXT" it calls that tool, and then it says that it is done."""
    last = [message for message in messages if message.type != "system"][-1]
    name, _, what = last.text.partition(" ")
    if last.type == "human" and name in ("refund", "wire", "ask", "look", "crash"):
        return tool_call(name, what=what)
    if last.name == "refund" and any(message.text == "Ask after a refund." for message in messages):
        return tool_call("ask", what="More?")
    return "done"


@tool
def ask(what: str) -> str:
    """Ask the user."""
    return f"heard {interrupt(what)}"


@tool
def look(what: str) -> str:
    """Look something up."""
    return f"saw {what}"


@tool
def crash(what: str) -> str:
    """Fail."""
    raise ValueError("INSIDE-error")


(records,) = hosted_tools(["records"])
tools = [ask, look, crash, *hosted_tools(["refund", "wire"])]
bank = create_agent(ScriptedChatModel(reply), tools, system_prompt="INSIDE-prompt")
reviewed = create_agent(ScriptedChatModel(reply), tools, middleware=[HumanInTheLoopMiddleware({"look": True})])
planner = ScriptedChatModel(
    lambda messages: json.dumps({"steps": [{"id": "1", "worker": "worker", "task": "look it up"}]})
)


class Notes(MessagesState):
    notes: list
    mood: str


class Research(TypedDict):
    notes: list
    sources: str


@dataclass
class Desk:
    prompt: str = "INSIDE-default"
    tone: str = "plain"


async def prepare(state):
    await records.ainvoke({"what": "INSIDE-arguments"})
    child = await arun_agent("bank", {"messages": ["look INSIDE-child"]})
    return {"messages": [SystemMessage("INSIDE-system")], "notes": [child.output], "mood": "calm"}


def dig(state):
    return {"sources": "INSIDE-subgraph", "notes": [ToolMessage("INSIDE-note", tool_call_id="private")]}


research = StateGraph(Research).add_node(dig).add_edge(START, "dig").compile()
desk = StateGraph(Notes, context_schema=Desk).add_edge(START, "prepare")
desk.add_sequence([prepare, ("research", research), ("chat", bank)])


class Whole(TypedDict):
    messages: list


def answer(state):
    return {"messages": [*convert_to_messages(state["messages"]), AIMessage("done")]}


replacing = StateGraph(Whole).add_node(answer).add_edge(START, "answer")


class Memo(TypedDict, total=False):
    note: str
    seen: list


@dataclass
class User:
    user_id: str = "nobody"
    tone: str = "plain"


class AliasedUser(BaseModel):
    user_id: str = Field("nobody", alias="userId")
    tone: str = "plain"


async def remember(state, runtime: Runtime):
    namespace = "memories", runtime.context.user_id
    await runtime.store.aput(namespace, state["note"], {})
    if state["note"] == "ask":
        interrupt("sure?")
    notes = sorted(item.key for item in await runtime.store.asearch(namespace))
    return {"seen": [runtime.context.user_id, runtime.context.tone, *notes]}


memo = StateGraph(Memo, context_schema=User).add_node(remember).add_edge(START, "remember")
aliased = StateGraph(Memo, context_schema=AliasedUser).add_node(remember).add_edge(START, "remember")


async def delegate(state):
    briefed = {"messages": [("system", "Be brief."), ("user", "hello")]}
    output = await get_client().runs.wait(None, "worker", input=briefed)
    return {"seen": [message["type"] for message in output["messages"]]}


proxy = StateGraph(Memo).add_node(delegate).add_edge(START, "delegate")


@task
def fetch(_):
    return "INSIDE-task"


@entrypoint()
def lookup(question):
    return len(fetch(question).result())
