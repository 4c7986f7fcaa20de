"""Graphs whose tools and nodes do what the stream modes must show, or must not."""

import itertools
import uuid
from typing import Annotated

from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.channels import UntrackedValue
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.pregel.remote import RemoteGraph
from langgraph.runtime import Runtime
from langgraph_sdk import get_client
from pydantic import BaseModel, SecretStr

from stepwell.testing import ScriptedChatModel, tool_call
from stepwell.tools import hosted_tools

_tries = itertools.count()


@tool
def look(what: str, runtime: ToolRuntime) -> str:
    """Look something up, and show the work."""
    runtime.emit_output_delta(found := what[::-1])
    dispatch_custom_event("found", found)
    return shelf.invoke({"messages": found})["messages"][-1].text


@tool
def mirror(what: str) -> str:
    """Have a sub-agent write something backwards."""
    return mirroring.invoke({"messages": what})["messages"][-1].text


@tool
def crash(what: str) -> str:
    """Fail."""
    raise LookupError(what[::-1])


@tool
def flaky(what: str) -> str:
    """Fail at every other try."""
    if next(_tries) % 2 == 0:
        raise ConnectionError("not now")
    return what


@tool
def pay(what: str) -> str:
    """Pay, once a person has approved."""
    return f"paid {what}"


def reply(messages):
    """To "TOOL TEXT" it calls that tool, and then it repeats the result."""
    name, _, what = messages[-1].text.partition(" ")
    if messages[-1].type == "human" and name in ("look", "mirror", "crash", "flaky", "pay", "stock"):
        return tool_call(name, what=what)
    return messages[-1].text


model = ScriptedChatModel(reply)
shelf = create_agent(model)
mirroring = create_agent(ScriptedChatModel(lambda messages: messages[-1].text[::-1]))
local = create_agent(model, [look, crash], system_prompt="Be brief.")
chat = create_agent(model, [look, mirror, crash, flaky, pay, *hosted_tools(["stock"])], system_prompt="Be brief.")


class Typed(BaseModel):
    messages: Annotated[list, add_messages] = []
    files: dict = {}


def answer(state: Typed):
    return {"messages": [model.invoke([("system", "Be brief."), *state.messages])]}


typed = StateGraph(Typed).add_sequence([("file", lambda state: {"files": state.files | {"a": "b"}}), answer])
typed.add_edge(START, "file")


class Careless(MessagesState):
    connection: Annotated[str, UntrackedValue]


def connect(state: Careless):
    return {"connection": "".join(("unstored", "-connection"))}


def hand_on(state: Careless, config, runtime: Runtime):
    given = {"config": config, "runtime": runtime, "key": SecretStr("masked-key"), "note": "handed on"}
    RunnableLambda(lambda _: None).invoke(given, {"metadata": {"x-ticket": config["configurable"]["x-ticket"]}})
    return {"messages": [("ai", "done")]}


careless = StateGraph(Careless).add_sequence([connect, hand_on]).add_edge(START, "connect")


async def remote(state: MessagesState, config):
    apart = config | {"configurable": config["configurable"] | {"thread_id": str(uuid.uuid4())}}
    return await RemoteGraph("chat", client=get_client()).ainvoke(state, apart)


far = StateGraph(MessagesState).add_node(remote).add_edge(START, "remote")
