"""An agent for the clients to call. Its scripted model asks for a refund, which a person must approve."""

from langchain.agents import create_agent
from langchain_core.tools import tool

from stepwell.testing import ScriptedChatModel, tool_call


@tool
def refund(order: int) -> str:
    """Pay an order's price back."""
    return f"Order {order} is refunded."


def reply(messages):
    return messages[-1].text if messages[-1].type == "tool" else tool_call("refund", order=7)


graph = create_agent(ScriptedChatModel(reply), [refund])
