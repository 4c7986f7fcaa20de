"""Graphs that do what their input's `job` says: mail to a file, ask, fail, or wait until a file exists."""

import asyncio
import operator
from pathlib import Path
from typing import Annotated

from langchain_core.tools import tool
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from typing_extensions import TypedDict

from stepwell.agents import arun_agent
from stepwell.testing import ScriptedChatModel

model = ScriptedChatModel(lambda messages: f"heard {messages[-1].text}")


@tool
def mail(path: str) -> str:
    """Add a line to a file."""
    with Path(path).open("a") as file:
        file.write("sent\n")
    return "mailed"


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    job: dict


async def work(state: State):
    job = state["job"]
    for prompt in job.get("prompts", ()):
        await model.ainvoke(prompt)
    get_config()["configurable"]["session_attributes"].update(job.get("attributes", {}))
    return {"log": [await mail.ainvoke({"path": job["mail"]}) if "mail" in job else "worked"]}


async def finish(state: State):
    job, said = state["job"], []
    for _ in range(job.get("asks", 0)):
        interrupt("sure?")
        said = [get_config()["configurable"]["run_id"]]
    while "gate" in job and not Path(job["gate"]).exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.02)
    if job.get("fails"):
        raise ValueError("it broke")
    return {"log": [*said, "done"]}


async def delegate(state: State):
    return {"log": (await arun_agent("clerk", {"job": state["job"]})).output["log"]}


clerk = StateGraph(State).add_sequence([work, finish]).add_edge(START, "work")
boss = StateGraph(State).add_node(delegate).add_edge(START, "delegate")


def make(config):
    return clerk.compile()
