"""A project that is deployed as it is. With CHANGES in its environment, it stands for the code that is to follow."""

import asyncio
import importlib
import os
import threading
from dataclasses import make_dataclass
from pathlib import Path
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langgraph_sdk.runtime import ServerRuntime

from stepwell import tools
from stepwell.agents import arun_agent
from stepwell.testing import ScriptedChatModel, tool_call

CHANGES = os.environ.get("CHANGES", "").split()
PROBES = Path(os.environ["PROBE_DIR"])
if "broken" in CHANGES:
    raise KeyError("API_KEY")
if "faults" in CHANGES:
    importlib.import_module("openai.resources")  # It is slow, and would count against a replay's timeout.


def note(name):
    with (PROBES / "calls").open("a") as file:
        print(name, file=file)


@tool
def track(order: str) -> str:
    """Look an order up."""
    note("track")
    return "shipped"


@tool("refund")
def refund(amount: int) -> str:
    """Refund."""
    return "refunded"


@tool("refund")
def refund_with_reason(amount: int, reason: str) -> str:
    """Refund."""
    return "refunded"


def reply(messages):
    note("model")
    if messages[-1].type == "tool":
        return "Done."
    return [tool_call("refund", amount=9) if messages[-1].text == "refund" else tool_call("track", order="7")]


support = create_agent(
    ScriptedChatModel(reply),
    [track, refund_with_reason if "tool" in CHANGES else refund],
    system_prompt="Be brief." if "prompt" in CHANGES else "Be kind.",
)


class State(TypedDict, total=False):
    value: Any


def graph_of(**nodes):
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


async def ask(state):
    while state["value"] == "busy":
        (PROBES / "busy").touch()
        await asyncio.sleep(0.05)
    return {"value": interrupt("ok?")}


async def delegate(state):
    return {"value": (await arun_agent("review", state)).output}


ASK = "confirm" if "node" in CHANGES else "ask"
review = graph_of(**{ASK: ask})
nested = graph_of(inner=review.compile(interrupt_before=[ASK]))
parent = graph_of(delegate=delegate)

Order = make_dataclass("Order", ["id", "shop"] if "class" in CHANGES else ["id"])
Coupon = make_dataclass("Coupon", ["id"])
Order.__module__ = Coupon.__module__ = __name__
if "class" in CHANGES:
    del Coupon
ordering = graph_of(load=lambda state: {"value": globals()[state["value"]](7)}, ask=ask)


async def make(runtime: ServerRuntime):
    if "factory" in CHANGES:
        await runtime.store.aput(("plans",), "gold", {"node": "other"})
    plan = await runtime.store.aget(("plans",), "gold")
    return graph_of(**{plan.value["node"]: ask})


@tools.tool(effect="write")
def notify(text: str) -> str:
    """Tell the customer."""
    note("notify")
    return "sent"


def call_directly(state):
    import openai

    value, client = state["value"], openai.OpenAI(max_retries=0)
    if "faults" in CHANGES:
        if value == "hang":
            threading.Event().wait()
        if value == "crash":
            print("going down")
            os._exit(7)
        if value.startswith("raise"):
            raise ValueError(f"{value} <&]]> \x00\x1b[31m \ud800 \uffff")
    if value == "embed":
        client.embeddings.create(model="text-embedding-3-small", input="Hi")
    if value == "draw" and "faults" in CHANGES:
        client.images.generate(prompt="A kettle")
    answer = client.chat.completions.create(model="gpt-5-mini", messages=[{"role": "user", "content": value}])
    return {"value": notify(answer.choices[0].message.content + "!" * (value == "loud" and "faults" in CHANGES))}


direct = graph_of(call=call_directly)
