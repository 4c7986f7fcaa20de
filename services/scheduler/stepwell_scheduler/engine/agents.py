"""Loads the graphs that the config names."""

import contextlib
import copy
from collections.abc import AsyncIterator
from typing import Any, cast

import structlog
from langchain_core.runnables import RunnableConfig
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph_sdk.runtime import AccessContext

from stepwell._config import AgentSettings, Settings
from stepwell._config.project import enter_project
from stepwell.errors import ConfigError
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.engine import kinds
from stepwell_scheduler.engine.factories import Factory
from stepwell_scheduler.engine.fingerprint import Fingerprints
from stepwell_scheduler.engine.serde import configure_serde
from stepwell_scheduler.imports import import_object

log = structlog.get_logger()

Graph = Pregel[Any, Any, Any, Any]


def altered(graph: Graph, **changes: Any) -> Graph:
    """The graph's own `copy` would validate it again, and drop the classes that it allows in a checkpoint."""
    vars(graph := copy.copy(graph)).update(changes)
    return graph


class Agent:
    """One of the config's agents, with its graph or the factory that makes one."""

    def __init__(self, name: str, settings: AgentSettings, source: object, version: str) -> None:
        self.name = name
        self.settings = settings
        self.version = version
        self.spec = AgentSpec(name, settings)
        self._notices: set[str] = set()
        is_factory = callable(source) and not isinstance(source, Pregel)
        self._source = Factory(name, cast(Any, source)) if is_factory else self._prepare(source)
        self.is_dynamic = isinstance(self._source, Factory) and self._source.takes_arguments
        """Its graph can depend on the config, on the user, and on what it is wanted for."""

    @contextlib.asynccontextmanager
    async def graph(
        self,
        access: AccessContext,
        config: RunnableConfig,
        saver: BaseCheckpointSaver[Any],
        store: BaseStore,
        context: Any = None,
    ) -> AsyncIterator[Graph]:
        """Give a graph that saves to Stepwell. A factory is called each time, and its context lasts as long."""
        async with contextlib.AsyncExitStack() as stack:
            graph = self._source
            if isinstance(graph, Factory):
                graph = self._prepare(await graph.build(stack, access, config, context, saver, store))
            name = self.name if graph.name == "LangGraph" else graph.name
            yield altered(graph, checkpointer=saver, store=graph.store or store, name=name)

    def _prepare(self, graph: object) -> Graph:
        if isinstance(graph, StateGraph):
            graph = graph.compile()
        if not isinstance(graph, Pregel):
            raise ConfigError(
                f"agent {self.name!r}: {self.settings.graph} gives a {type(graph).__name__}; "
                "name a StateGraph, a compiled graph, an @entrypoint, or a function that returns one"
            )
        for part in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
            for name, channel in getattr(part, "channels", {}).items():
                if isinstance(channel, TranscriptChannel):
                    raise ConfigError(
                        f"agent {self.name!r}: Stepwell does not support the TranscriptChannel {name!r}; "
                        "use add_messages, which it also stores incrementally"
                    )
        if isinstance(graph.checkpointer, BaseCheckpointSaver):
            self._notice("the graph's own checkpointer is replaced by Stepwell's")
        if isinstance(graph.store, InMemoryStore):
            self._notice("the graph's InMemoryStore is replaced by Stepwell's store, whose index is store.index")
            graph = altered(graph, store=None)
        return graph.validate()

    def _notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            log.warning(text, agent=self.name)


def load_agents(settings: Settings, only: str | None = None) -> dict[str, Agent]:
    enter_project(settings)
    configure_serde(settings.checkpointer.serde)
    fingerprints = Fingerprints(settings)
    built = {name: _build(name, agent, settings) for name, agent in settings.agents.items() if only in (None, name)}
    return {
        name: Agent(name, agent, source, agent.version or fingerprints.version_of(settings.agents[name]))
        for name, (source, agent) in built.items()
    }


def _build(name: str, agent: AgentSettings, settings: Settings) -> tuple[object, AgentSettings]:
    if agent.graph is None:
        return kinds.build(name, agent, settings)
    return import_object(f"agent {name!r}", agent.graph, settings.root)[1], agent
