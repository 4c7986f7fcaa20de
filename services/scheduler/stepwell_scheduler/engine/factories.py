"""Calls a graph factory as LangGraph's server does."""

import contextlib
import inspect
import re
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph_sdk.runtime import AccessContext

from stepwell.errors import ConfigError
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.users import USER_KEY

EXECUTION: AccessContext = "threads.create_run"
_RUNTIME_TYPE = re.compile(r"\b(Server|_Execution|_Read)Runtime\b")


class Factory:
    """A function that makes a graph from nothing, from the config, from a `ServerRuntime`, or from both."""

    def __init__(self, agent: str, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        named = [
            one for one in self._signature.parameters.values() if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        ]
        self._runtime = [one.name for one in named if _is_runtime(function, one.annotation)]
        others = [one for one in named if one.name not in self._runtime]
        self._config = [
            one.name for one in others if len(others) == 1 or one.default is one.empty or one.name == "config"
        ]
        if len(self._runtime) > 1 or len(self._config) > 1:
            raise ConfigError(
                f"agent {agent!r}: a graph factory takes the run's config, an argument that is annotated as "
                f"ServerRuntime, both or neither; this one takes {self._signature}"
            )
        self.takes_arguments = bool(self._runtime or self._config)

    async def build(
        self,
        stack: contextlib.AsyncExitStack,
        access: AccessContext,
        config: RunnableConfig,
        context: Any,
        saver: BaseCheckpointSaver[Any],
        store: BaseStore,
    ) -> object:
        """Call the factory in the caller's own task, so that the graph sees the context variables that it sets."""
        config = compat.ensure_config(config)
        shared: dict[str, Any] = {
            "access_context": access,
            "user": config["configurable"].get(USER_KEY),
            "store": store,
        }
        runtime = (
            compat.ExecutionRuntime(**shared, context=context) if access == EXECUTION else compat.ReadRuntime(**shared)
        )
        config["configurable"] |= {
            "__is_for_execution__": access == EXECUTION,
            compat.CHECKPOINTER_KEY: saver,
            compat.RUNTIME_KEY: Runtime(store=store),
        }
        call = self._signature.bind_partial()
        call.arguments.update(dict.fromkeys(self._config, config) | dict.fromkeys(self._runtime, runtime))
        outer = var_child_runnable_config.set(config)
        try:
            made = self._function(*call.args, **call.kwargs)
            made = await made if inspect.isawaitable(made) else made
            if isinstance(made, contextlib.AbstractAsyncContextManager):
                return await stack.enter_async_context(made)
            return stack.enter_context(made) if isinstance(made, contextlib.AbstractContextManager) else made
        finally:
            var_child_runnable_config.reset(outer)


def _is_runtime(function: Callable[..., Any], annotation: object) -> bool:
    """Know the type by its name, since a module often imports it for type checkers alone, perhaps under an alias."""
    if isinstance(annotation, str):
        annotation = getattr(inspect.unwrap(function), "__globals__", {}).get(annotation.partition("[")[0], annotation)
    return bool(_RUNTIME_TYPE.search(str(annotation)))
