"""The floor: LangGraph in the client's own process, with a saver that is not durable."""

import contextlib
import functools

from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import graphs


class Library:
    """LangGraph called directly. Callers share out the savers."""

    def use(self, savers):
        self._savers = savers
        self._graph = functools.cache(lambda agent, saver: getattr(graphs, agent).copy({"checkpointer": saver}))

    async def run(self, agent, session, input, caller):
        graph = self._graph(agent, self._savers[caller % len(self._savers)])
        return (await graph.ainvoke(input, {"configurable": {"thread_id": session}}, durability="sync"))["messages"]


class InMemory(Library):
    servers = {}
    durability = "none: InMemorySaver"
    versions = {}

    async def prepare(self, callers):
        self.use([InMemorySaver()])


@contextlib.asynccontextmanager
async def start():
    yield InMemory()
