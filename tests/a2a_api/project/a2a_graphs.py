import asyncio
from pathlib import Path
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from stepwell.testing import ScriptedChatModel, tool_call


@tool
def pay(to: str) -> str:
    """Send money."""
    return f"paid {to}"


@tool
def ask(about: str) -> str:
    """Ask the user two questions."""
    return f"{interrupt(f'Which {about}?')} and {interrupt('Anything else?')}"


@tool
async def wait(gate: str) -> str:
    """Wait until a file exists."""
    while not await asyncio.to_thread(Path(gate).exists):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return "opened"


def reply(messages):
    last = messages[-1]
    if last.type == "tool":
        return f"The result is {last.text}"
    if isinstance(last.content, list):
        return AIMessage([{"type": "reasoning", "reasoning": "INSIDE"}, *last.content])
    verb, _, rest = last.text.partition(" ")
    if verb == "crash":
        return ValueError("INSIDE")
    if argument := {"pay": "to", "ask": "about", "wait": "gate"}.get(verb):
        return AIMessage("One moment.", tool_calls=[tool_call(verb, **{argument: rest})])
    return f"Message {sum(one.type == 'human' for one in messages)} says {last.text}"


support = create_agent(ScriptedChatModel(reply), [pay, ask, wait], system_prompt="INSIDE")


class Form(TypedDict):
    count: int
    seen: Any


def double(state, config):
    return {"count": 2 * state["count"], "seen": [type(state["count"]).__name__, config["configurable"]["a2a"]]}


form = StateGraph(Form).add_node(double).add_edge(START, "double").compile()
