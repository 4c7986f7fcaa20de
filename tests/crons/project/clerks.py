import asyncio
from typing import Any, TypedDict

from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import get_client


class Job(TypedDict, total=False):
    do: str
    seen: dict[str, Any]


async def work(state, config):
    if state.get("do") == "hang":
        await asyncio.Event().wait()
    if state.get("do") == "ask":
        interrupt("Go on?")
    names = ("user_id", "langgraph_auth_user_id", "cron_id", "tone")
    return {"seen": {name: config["configurable"].get(name) for name in names} | {"metadata": config["metadata"]}}


async def plan(state):
    cron = await get_client().crons.create("clerk", schedule="0 0 29 2 *", context={"tone": "a secret prompt"})
    return {"do": cron["cron_id"]}


async def talk(state):
    return {"messages": [await FakeListChatModel(responses=["Good morning."]).ainvoke("Greet them.")]}


clerk = StateGraph(Job).add_node(work).add_edge(START, "work").compile()
planner = StateGraph(Job).add_node(plan).add_edge(START, "plan").compile()
talker = StateGraph(MessagesState).add_node(talk).add_edge(START, "talk").compile()
