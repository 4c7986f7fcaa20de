"""A graph whose state is its input, and a chat that asks to pay when it is told to."""

from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from stepwell.testing import ScriptedChatModel, tool_call


class Kept(TypedDict, total=False):
    a: Any
    b: Any


@tool
def pay() -> str:
    """Pay, once a person has approved."""
    return "paid"


keep = StateGraph(Kept).add_node("keep", lambda state: {}).add_edge(START, "keep").compile()
chat = create_agent(
    ScriptedChatModel(lambda messages: [tool_call("pay")] if messages[-1].text == "pay" else "one two three"), [pay]
)
