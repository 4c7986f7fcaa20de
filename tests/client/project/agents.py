"""The agents that the tests of the SDK and the CLI talk to. A test steers one through a file that it names."""

import asyncio
from pathlib import Path
from typing import Any, TypedDict

from langchain.agents import create_agent
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt

from stepwell.testing import ScriptedChatModel, tool_call


class State(TypedDict, total=False):
    value: Any
    other: Any


async def opened(gate):
    while not Path(gate).exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.02)


async def pay(gate: str) -> str:
    """Pay once the gate is open."""
    await opened(gate)
    return "paid"


def reply(messages):
    text = messages[-1].text
    return tool_call("pay", gate=text.removeprefix("pay ")) if text.startswith("pay ") else f"You said: {text}"


def report(state, config, runtime: Runtime[dict]):
    return {"other": [runtime.context, config["configurable"].get("colour")]}


def first_question(state):
    return {"value": interrupt("First?")}


def second_question(state):
    return {"other": interrupt("Second?")}


async def wait(state):
    await opened(state["value"])


def finish(state):
    return {"other": "done"}


def read_file(state):
    return {"other": Path(state["value"]).read_text()}


def in_order(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)


chat = create_agent(ScriptedChatModel(reply), [pay])
echo = in_order(report)
ask = in_order(first_question, second_question)
ask_both = in_order(first_question).add_node(second_question).add_edge(START, "second_question")
gated = in_order(wait, finish)
fragile = in_order(read_file)
