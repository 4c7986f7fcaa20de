"""Agents that call the tools which the user's message names."""

import asyncio
import os
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import StructuredTool

from stepwell.testing import ScriptedChatModel, tool_call
from stepwell.tools import ToolError

HOLD_FILE = Path(os.environ["HOLD_FILE"])


def reply(messages):
    if not isinstance(messages[-1], HumanMessage):
        return "done"
    if (words := messages[-1].text.split()) == ["crash"]:
        return ValueError("the model is broken")
    if words[0].isdigit():
        usage = {"input_tokens": 100, "output_tokens": int(words[0]), "total_tokens": 100 + int(words[0])}
        return AIMessage("done", usage_metadata=usage | {"input_token_details": {"cache_read": 40}})
    return [tool_call(name, place=place) for place, name in enumerate(words)]


async def wait(place: int) -> str:
    while HOLD_FILE.exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.05)
    return "ok"


async def fail(place: int) -> str:
    raise ToolError("it is down", retryable=True)


WORK = {"hold": wait, "narrow": wait, "cached": wait, "broken": fail, "flaky": fail}
TOOLS = [StructuredTool.from_function(coroutine=work, name=name, description=name) for name, work in WORK.items()]
priced = create_agent(ScriptedChatModel(reply, model_name="priced"), TOOLS)
unpriced = create_agent(ScriptedChatModel(reply), TOOLS)
