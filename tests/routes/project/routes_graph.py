import asyncio
from pathlib import Path
from typing import Any, TypedDict

from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import get_client

MADE = {}
"""What the app's lifespan has made."""


class State(TypedDict, total=False):
    do: str
    saw: Any


async def work(state, config):
    configurable = config["configurable"]
    match state["do"].split():
        case ["pool"]:
            return {"saw": MADE["loop"] is asyncio.get_running_loop()}
        case ["names"]:
            return {"saw": sorted(configurable)}
        case ["read", key]:
            return {"saw": configurable.get(key)}
        case ["reverse", key]:
            await FakeListChatModel(responses=["Hello"]).ainvoke("Hi")
            interrupt("Go on?")
            return {"saw": configurable[key][::-1]}
        case ["get", path]:
            return {"saw": await get_client().http.get(path)}
        case ["wait", file]:
            while not await asyncio.to_thread(Path(file).exists):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
    return {"saw": "done"}


graph = StateGraph(State).add_node(work).add_edge(START, "work").compile()
