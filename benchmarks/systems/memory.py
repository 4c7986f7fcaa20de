"""The floor: LangGraph in the client's own process, with a saver that is not durable."""

import contextlib
import functools

from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import graphs


class Library:
    """LangGraph called directly. Callers share out the savers."""

    saving = "async"
    """LangGraph's `durability`."""

    def use(self, savers):
        self._savers = savers
        self._graph = functools.cache(lambda agent, saver: getattr(graphs, agent).copy({"checkpointer": saver}))

    async def run(self, agent, session, input, caller):
        graph, config = self._place(agent, session, caller)
        return (await graph.ainvoke(input, config, durability=self.saving))["messages"]

    async def watch(self, agent, session, input, caller):
        graph, config = self._place(agent, session, caller)
        async for message, _ in graph.astream(input, config, durability=self.saving, stream_mode="messages"):
            if message.type != "tool":
                yield message.content

    def _place(self, agent, session, caller):
        return self._graph(agent, self._savers[caller % len(self._savers)]), {"configurable": {"thread_id": session}}


class InMemory(Library):
    servers = {}
    durability = "none: InMemorySaver"
    versions = {}

    async def prepare(self, callers):
        self.use([InMemorySaver()])


@contextlib.asynccontextmanager
async def start():
    yield InMemory()
