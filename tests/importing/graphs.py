"""Graphs that run first on one of LangGraph's savers, and then on Stepwell."""

import operator
from collections import Counter
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.config import get_config
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel

from stepwell.testing import ScriptedChatModel, tool_call

CALLS = Counter()
"""How often each thing has run, by thread and name. The services share the test's process."""


def count(name):
    CALLS[get_config()["configurable"]["thread_id"], name] += 1


@tool
def refund(order: int) -> str:
    """Refund an order."""
    answer = interrupt({"refund": order})
    count("refund")
    return f"refund of {order}: {answer}"


def reply(messages):
    count("model")
    last = messages[-1]
    if last.type == "human" and last.text == "refund":
        return tool_call("refund", order=7)
    return f"{len(messages)} messages, ending in {last.text}"


def make_chat(checkpointer=None):
    return create_agent(ScriptedChatModel(reply), [refund], checkpointer=checkpointer)


chat = make_chat()
remembering = StateGraph(MessagesState).add_node("desk", make_chat(True)).add_edge(START, "desk").compile()


def extend(log, writes):
    return [*log, *(entry for write in writes for entry in write)]


class Log(TypedDict):
    log: Annotated[list, operator.add]


class DeltaLog(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]


def logs(name):
    def node(state: Any):
        count(name)
        return {"log": [name]}

    return node


def asks_twice(state: Any):
    return {"log": [f"{interrupt('first?')} {interrupt('second?')}"]}


def asks_if_told(state: Any):
    return {"log": [interrupt("go on?") if "ask" in state["log"] else "unasked"]}


def fails_once(state: Any):
    count("flaky")
    if CALLS[get_config()["configurable"]["thread_id"], "flaky"] == 1:
        raise RuntimeError("out of order")
    return {"log": [get_config()["configurable"].get("region", "nowhere")]}


def side_by_side(schema, **nodes):
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node, input_schema=schema).add_edge(START, name)
    return builder


inner = StateGraph(Log).add_sequence([("prepare", logs("prepare")), asks_twice]).add_edge(START, "prepare").compile()
nested = side_by_side(Log, inner=inner, sibling=logs("sibling")).compile()
delta = side_by_side(DeltaLog, a=logs("a"), m=asks_if_told, y=logs("y"), z=logs("z")).compile()
flaky = side_by_side(Log, flaky=fails_once, sibling=logs("sibling")).compile()
stopping = side_by_side(Log, region=lambda state: {"log": [get_config()["configurable"]["region"]]}).compile(
    interrupt_before=["region"]
)
fanning = (
    StateGraph(Log)
    .add_node("ask", lambda topic: {"log": [f"{topic} {interrupt(topic)}"]})
    .add_conditional_edges(START, lambda state: [Send("ask", topic) for topic in state["log"]])
    .compile()
)


class Item(BaseModel):
    name: str
    price: int


class Basket(BaseModel):
    items: list[Item] = []
    best: Item | None = None
    receipt: str = ""


def choose(state: Basket):
    return {"items": [*state.items, Item(name="kettle", price=30)], "best": Item(name="lamp", price=24)}


def pay(state: Basket):
    return {"receipt": f"{interrupt(state.best)} {state.best.name} {sum(item.price for item in state.items)}"}


basket = StateGraph(Basket).add_sequence([choose, pay]).add_edge(START, "choose").compile()


@task
def draft(topic):
    count("draft")
    return f"on {topic}"


@task
def review(text):
    return f"{text}: {interrupt('good?')} {interrupt('sure?')}"


@entrypoint()
def essay(topic):
    return review(draft(topic).result()).result()
