"""The floor: LangGraph in the client's own process, with a saver that is not durable."""

import contextlib

from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import graphs


class InMemory:
    def __init__(self):
        self.servers = {}
        self._graphs = {}

    async def run(self, agent, session, text):
        if agent not in self._graphs:
            self._graphs[agent] = getattr(graphs, agent).copy({"checkpointer": InMemorySaver()})
        output = await self._graphs[agent].ainvoke(
            {"messages": [{"role": "user", "content": text}]},
            {"configurable": {"thread_id": session}},
            durability="sync",
        )
        return output["messages"]

    async def stored_bytes(self):
        return None


@contextlib.asynccontextmanager
async def start():
    yield InMemory()
