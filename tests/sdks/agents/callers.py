"""A graph that runs whatever function the test has left for it."""

import inspect

from langchain_core.runnables.config import run_in_executor
from langchain_openai import OpenAIEmbeddings
from langgraph.func import entrypoint

from stepwell.testing import ScriptedChatModel
from tests.sdks.clients import WORK

spare = ScriptedChatModel(lambda _: "From the spare model")
embeddings = OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False)


@entrypoint()
async def graph(name: str):
    work = WORK[name]
    return await (work() if inspect.iscoroutinefunction(work) else run_in_executor(None, work))
