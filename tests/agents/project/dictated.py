"""The user's message dictates the reply of each role, which the first word of its prompt names."""

import asyncio
import json
import os
from pathlib import Path

from counter import note
from langgraph.graph import START, MessagesState, StateGraph

from stepwell.testing import ScriptedChatModel, tool_call


def script(messages):
    replies = json.loads(messages[1].text).get(messages[0].text.split()[0], ["Merged."])
    reply = replies[: 1 + sum(message.type == "ai" for message in messages)][-1]
    return reply if isinstance(reply, str) else json.dumps(reply)


async def work(state):
    """Notes its start in a file named as its task is, and waits while the test holds it."""
    task = state["messages"][-1].text
    name = task.split()[0]
    if name == "fail":
        raise LookupError("no such order")
    await asyncio.to_thread(note, name)
    while await asyncio.to_thread(Path(os.environ["PROBE_DIR"], f"{name}.hold").exists):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return {"messages": [("ai", f"<{task}>")]}


model = ScriptedChatModel(script)
filler = ScriptedChatModel([tool_call("answer", cents="many"), tool_call("answer", cents="5")])
worker = StateGraph(MessagesState).add_node(work).add_edge(START, "work")
