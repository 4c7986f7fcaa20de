"""An agent that makes the writes which its message lists, one after another."""

import asyncio
import json
import time

from langchain.agents import create_agent
from writes import noted

from stepwell.testing import ScriptedChatModel, tool_call
from stepwell.tools import hosted_tools


async def charge(order: str, seconds: float) -> str:
    """Take a payment."""
    with noted("charge", order):
        await asyncio.sleep(seconds)
    return "done"


def email(order: str, seconds: float) -> str:
    """Send a receipt."""
    with noted("email", order):
        time.sleep(seconds)
    return "done"


def follow(messages):
    plan = json.loads(messages[0].text)
    results = [message.text for message in messages if message.type == "tool"]
    if len(results) == len(plan["steps"]):
        return " ".join(results)
    name, seconds = plan["steps"][len(results)]
    return tool_call(name, order=plan["order"], seconds=seconds)


graph = create_agent(ScriptedChatModel(follow, token_delay=0.02), [charge, email, *hosted_tools(["ship", "stamp"])])
