"""An ordinary LangGraph agent. Set STEPWELL_MODEL to a name such as "openai:gpt-5.4-mini" to give it a real model."""

import os
import re

from langchain.agents import create_agent
from langchain_core.messages import BaseMessage, ToolCall

from stepwell.testing import ScriptedChatModel, tool_call


def order_status(number: int) -> str:
    """Say where an order is."""
    return "Order 7 has shipped, and arrives on Friday." if number == 7 else f"There is no order {number}."


def offline(messages: list[BaseMessage]) -> str | ToolCall:
    """Stands in for a model: calls the tool, then repeats its result."""
    if messages[-1].type == "tool":
        return messages[-1].text
    number = re.search(r"\d{1,9}", messages[-1].text)
    return tool_call("order_status", number=int(number[0])) if number else "Which order do you mean?"


model = os.environ.get("STEPWELL_MODEL")
print(f"support: using {model or 'a scripted offline model; set STEPWELL_MODEL for a real one'}", flush=True)
graph = create_agent(model or ScriptedChatModel(offline), [order_status], system_prompt="Help with orders. Be brief.")
