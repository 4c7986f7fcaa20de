"""Loads the graphs that the config names."""

import asyncio
import contextlib
import hashlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import AsyncIterator
from pathlib import Path
from types import ModuleType
from typing import Any

import structlog
from dotenv import load_dotenv
from langchain_core.runnables import RunnableConfig
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from stepwell._config import AgentSettings, Settings
from stepwell.errors import ConfigError

log = structlog.get_logger()

Graph = Pregel[Any, Any, Any, Any]


class Agent:
    def __init__(self, name: str, settings: AgentSettings, source: object, version: str) -> None:
        self.name = name
        self.settings = settings
        self.version = version
        self._notices: set[str] = set()
        is_factory = callable(source) and not isinstance(source, Pregel)
        self._source: Any = source if is_factory else self._prepare(source)
        self.takes_config = is_factory and self._check_factory()

    @contextlib.asynccontextmanager
    async def graph(
        self, config: RunnableConfig, saver: BaseCheckpointSaver[Any], store: BaseStore
    ) -> AsyncIterator[Graph]:
        """A graph that saves to Stepwell. A factory is called each time, and its context lasts as long as this one."""
        async with contextlib.AsyncExitStack() as stack:
            graph = self._source
            if not isinstance(graph, Pregel):
                made = await asyncio.to_thread(graph, *([config] if self.takes_config else []))
                made = await made if inspect.isawaitable(made) else made
                if isinstance(made, contextlib.AbstractAsyncContextManager):
                    made = await stack.enter_async_context(made)
                elif isinstance(made, contextlib.AbstractContextManager):
                    made = stack.enter_context(made)
                graph = self._prepare(made)
            yield graph.copy({"checkpointer": saver, "store": graph.store or store})

    def _check_factory(self) -> bool:
        parameters = list(inspect.signature(self._source).parameters.values())
        required = [one for one in parameters if one.default is one.empty and one.kind < one.VAR_POSITIONAL]
        if len(required) > 1 or any("Runtime" in str(one.annotation) for one in required):
            raise ConfigError(f"agent {self.name!r}: a graph factory takes no argument, or the run's config alone")
        return bool(required) or (bool(parameters) and parameters[0].name == "config")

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
            self._notice("the graph's InMemoryStore is replaced by Stepwell's store, which has no semantic index")
            graph = graph.copy({"store": None})
        return graph

    def _notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            log.warning(text, agent=self.name)


def load_agents(settings: Settings) -> dict[str, Agent]:
    _load_env(settings)
    sys.path[:0] = [str((settings.root / path).resolve()) for path in settings.import_paths]
    return {name: _load_agent(name, agent, settings.root) for name, agent in settings.agents.items()}


def _load_env(settings: Settings) -> None:
    """A variable that the process already has wins."""
    if isinstance(settings.env, dict):
        os.environ.update({name: value for name, value in settings.env.items() if name not in os.environ})
    elif settings.env is not None:
        path = settings.root / settings.env
        if not path.is_file():
            log.warning("the env file does not exist", file=str(path))
        try:
            load_dotenv(path, encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _load_agent(name: str, settings: AgentSettings, root: Path) -> Agent:
    place, _, attribute = settings.graph.replace("\\", "/").rpartition(":")
    if not place or not attribute.isidentifier():
        raise ConfigError(f'agent {name!r}: write its graph as "file.py:name" or "module:name", not {settings.graph!r}')
    path = (root / place).resolve() if place.endswith(".py") or "/" in place else None
    if path and not path.is_file():
        raise ConfigError(f"agent {name!r}: there is no file {path}; a graph's path is relative to the config file")
    try:
        module = _import_file(path, root) if path else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"agent {name!r}: cannot import {place}: {_describe(error, root)}") from None
    if not hasattr(module, attribute):
        graphs = ", ".join(key for key, value in vars(module).items() if isinstance(value, Pregel | StateGraph))
        raise ConfigError(f"agent {name!r}: {place} has no {attribute!r}; its graphs are: {graphs or 'none'}")
    source = Path(module.__file__).read_bytes() if module.__file__ else b""
    return Agent(name, settings, getattr(module, attribute), settings.version or hashlib.sha256(source).hexdigest()[:8])


def _import_file(path: Path, root: Path) -> ModuleType:
    """Under the name that the user's own imports give it, since checkpoints store a class by its module's name."""
    top = path.parent
    while (top / "__init__.py").is_file():
        top = top.parent
    if str(top) not in sys.path:
        sys.path.insert(0, str(top))
    name = ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
    outermost = importlib.util.find_spec(name.partition(".")[0])
    if outermost and outermost.origin and Path(outermost.origin) in (path, top / outermost.name / "__init__.py"):
        return importlib.import_module(name)
    # Another module has that name, such as a graph.py in the next folder.
    name = re.sub(r"\W", "_", os.path.relpath(path, root))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("it is not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _describe(error: BaseException, root: Path) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(root) and frame.filename != __file__]
    where = f" at {os.path.relpath(own[-1].filename, root)}:{own[-1].lineno}" if own else ""
    fix = (
        "install it where Stepwell is installed"
        if isinstance(error, ModuleNotFoundError)
        else "fix that, and start again"
    )
    return f"{type(error).__name__}{where}: {' '.join(str(error).split())[:400]}; {fix}"
