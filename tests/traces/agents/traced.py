"""Graphs whose traces have something to show. EDITION stands for a change to the code since a run was recorded."""

import contextlib
import json
import os
import threading
from dataclasses import dataclass
from datetime import datetime

from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from opentelemetry import trace
from probe import agate, note
from pydantic import BaseModel

from stepwell.agents import arun_agent
from stepwell.testing import ScriptedChatModel, tool_call
from stepwell.tools import ToolError


def edition():
    return os.environ.get("EDITION", "")


def dictated(messages):
    start = max(index for index, message in enumerate(messages) if isinstance(message, HumanMessage))
    reply = json.loads(messages[start].content)[sum(isinstance(one, AIMessage) for one in messages[start:])]
    note("model_calls")
    if isinstance(reply, dict):
        return AIMessage(**reply)
    if isinstance(reply, str):
        return AIMessage(reply, additional_kwargs={"reasoning_content": f"I should say {reply}"})
    return [tool_call(name, **args) for name, args in reply]


@tool
async def track(order: str) -> str:
    """Look an order up."""
    await agate("track")
    return f"{order} is shipped"


@tool
def flaky() -> str:
    """Fail once."""
    if note("flaky") == 1:
        raise ToolError("ann@example.com is busy", retryable=True)
    return "fine"


@tool
def down(order: str) -> str:
    """Never work."""
    raise ToolError("down", retryable=True)


@tool
def pay(amount: int) -> str:
    """Pay."""
    note("payments", amount)
    return f"paid {amount}"


@tool
async def hand_off(text: str) -> str:
    """Ask another agent."""
    return (await arun_agent("clerk", {"messages": [json.dumps([text])]})).output["messages"][-1]["content"]


@tool
def hand_over(runtime: ToolRuntime) -> Command:
    """Give back the whole conversation, as a handoff between agents does."""
    done = ToolMessage("handed over", tool_call_id=runtime.tool_call_id)
    return Command(update={"messages": [*runtime.state["messages"], done]})


@dynamic_prompt
def prompt(request):
    return f"You are a {'rude' if edition() == 'prompt' else 'polite'} clerk."


summariser = ScriptedChatModel(["They talked."])
clerk = create_agent(ScriptedChatModel(dictated), [track, flaky, down, pay, hand_off, hand_over], middleware=[prompt])


class Quote(BaseModel):
    price: int
    span: str


@tool
def quote(item: str) -> Quote:
    """A sync tool that calls a model, and gives an object."""
    price = int(ScriptedChatModel(["7"]).invoke(item).text)
    return Quote(price=price, span=f"{trace.get_current_span().get_span_context().span_id:016x}")


class State(MessagesState):
    result: object
    other: object


def left(state):
    return {"result": quote.invoke({"item": "kettle"}).span}


async def right(state):
    return {"other": "".join([chunk.text async for chunk in ScriptedChatModel(["in two"]).astream("stream")])}


async def confirm(state):
    answer = interrupt("go on?")
    await agate("confirmed")
    return {"messages": [await track.ainvoke({"order": answer})]}


forked = StateGraph(State).add_node(left).add_node(right).add_node(confirm)
forked.add_edge(START, "left").add_edge(START, "right").add_edge(["left", "right"], "confirm")


@dataclass
class Context:
    shop: str


def pay_if_allowed():
    with contextlib.suppress(RuntimeError):
        pay.invoke({"amount": 1})


def everything(state, runtime: Runtime[Context], config):
    namespace = ("visits", config["configurable"]["thread_id"])
    runtime.store.put(namespace, "visits", {"count": note("visits")})
    found = [runtime.store.get(namespace, "visits").value, [item.key for item in runtime.store.search(namespace)]]
    given = [runtime.context.shop, config["configurable"]["tone"], dict(config["configurable"]["session_attributes"])]
    if edition() != "less":
        found.append(quote.invoke({"item": "cup" if edition() == "arguments" else "kettle"}).price)
    if edition() == "thread":
        thread = threading.Thread(target=pay_if_allowed)
        thread.start()
        thread.join()
    if edition() == "more":
        pay.invoke({"amount": 1})
    return {"result": [*found, *given, *["extra"] * (edition() == "output")]}


worldly = StateGraph(State, Context).add_node(everything).add_edge(START, "everything")


def parse(state):
    if edition() == "broken":
        raise ValueError("another fault")
    text = ScriptedChatModel(["about 3"]).invoke("How many?").text
    return {"result": int(text.split()[-1] if edition() == "fixed" else text)}


parser = StateGraph(State).add_node(parse).add_edge(START, "parse")


async def wait_long(state):
    await ScriptedChatModel(["late"], delay=600).ainvoke("Well?")


racing = StateGraph(State).add_node(wait_long).add_node(parse)
racing.add_edge(START, "wait_long").add_edge(START, "parse")


def write_file(state):
    """As deepagents does."""
    now = datetime.now().isoformat()
    return {"result": {"/notes": {"content": "text", "created_at": now, "modified_at": now}}}


writer = StateGraph(State).add_node(write_file).add_edge(START, "write_file")
spinner = StateGraph(State).add_node(write_file).add_edge(START, "write_file").add_edge("write_file", "write_file")
