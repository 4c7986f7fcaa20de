"""A graph that runs whatever function the test has left for it."""

import inspect

from langchain_core.runnables.config import run_in_executor
from langgraph.func import entrypoint

from stepwell.testing import ScriptedChatModel
from tests.sdks.clients import WORK

spare = ScriptedChatModel(lambda _: "From the spare model")


@entrypoint()
async def graph(name: str):
    work = WORK[name]
    return await (work() if inspect.iscoroutinefunction(work) else run_in_executor(None, work))
