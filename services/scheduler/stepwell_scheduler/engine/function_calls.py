"""The call of a plain function that `stepwell.tools.tool` has declared, whichever framework makes it."""

import contextlib
import inspect
import json
import threading
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from cachetools import LRUCache, cached
from langchain_core.tools import BaseTool, StructuredTool

from stepwell._config.tools import DEFAULT_POLICY, ToolSettings
from stepwell._tools.declaration import ToolDeclaration, without
from stepwell._tools.parameters import NO_SCHEMA, Parameters
from stepwell.tools import ToolContext
from stepwell_scheduler import plain
from stepwell_scheduler.calls.tool_call import CallRejected, ToolCall
from stepwell_scheduler.engine.active_run import ActiveRun, current_config
from stepwell_scheduler.engine.inventory import tools_of
from stepwell_scheduler.imports import loaded_class

_CACHED_TOOLS = 1024
_FRAMEWORK_CONTEXTS = (
    ("agents", "RunContextWrapper"),
    ("pydantic_ai", "RunContext"),
    ("google.adk.agents.readonly_context", "ReadonlyContext"),
    ("langgraph.runtime", "Runtime"),
    ("langgraph.prebuilt", "ToolRuntime"),
)
"""What frameworks pass to a tool beside the model's arguments. These hold credentials, and differ after a crash."""


class FunctionCall(ToolCall):
    """A call to a declared function. Its input is the JSON form of its arguments."""

    def __init__(
        self, active: ActiveRun, declared: ToolDeclaration, args: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        self.active, name = active, name_of(declared, active.tool_policies)
        self._declared = declared
        self._signature = inspect.signature(declared.function)
        self._contexts = _context_parameters(declared)
        self._values = self._bind(args, options)
        kinds = tuple(filter(None, (loaded_class(*one) for one in _FRAMEWORK_CONTEXTS)))
        hidden = {
            key: value
            for key, value in self._values.items()
            if key in ("self", "cls", *self._contexts) or isinstance(value, kinds)
        }
        self._given = json.loads(plain.to_json({key: one for key, one in self._values.items() if key not in hidden}))
        tool, self._parameters = _describe(declared, name, frozenset((*hidden, *self._contexts)))
        policy, site = active.tool_policies.get(name, DEFAULT_POLICY), active.call_site(current_config())
        super().__init__(active.context, site, tool, self._given, policy, policy.effect or declared.effect)
        self.injected = hidden

    def _bind(self, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        """A framework calls by the signature that it was shown, and the project's own code may pass a context."""
        if self._contexts and not any(isinstance(one, ToolContext) for one in args):
            with contextlib.suppress(TypeError):
                return without(self._signature, self._contexts).bind(*args, **options).arguments
        return self._signature.bind(*args, **options).arguments

    def call_function(self) -> Any:
        """Call it with its caller's own objects, except where a person or a guardrail has changed an argument."""
        values = self._values
        if self.input != self._given:
            self.arguments_refused = True
            parsed = self._parameters.parse(self.input) if self._parameters else self.input
            kept = {key: values[key] for key, one in self.input.items() if self._given.get(key, ...) == one}
            values, self.arguments_refused = parsed | kept | self.injected, False
        if self._contexts:
            run, lease = self.run, self.run.claim.lease
            context = ToolContext(
                run.tenant, run.user_id, run.agent.name, lease.session_id, run.id, self.idempotency_key, run.secrets
            )
            values = values | {key: context for key in self._contexts if values.get(key) is None}
        bound = inspect.BoundArguments(self._signature, values)
        return self._declared.function(*bound.args, **bound.kwargs)

    def answer(self, text: str, *, error: bool = False) -> Any:
        # Any other exception of a tool would end a Pydantic AI agent's run.
        if error and (failed := loaded_class("pydantic_ai.exceptions", "ToolFailed")):
            raise type(CallRejected.__name__, (CallRejected, failed), {"message": text})(text)
        return super().answer(text, error=error)

    def tool_accepts_input(self) -> bool:
        return True

    def graph_tools(self) -> dict[str, BaseTool] | None:
        return None if (graph := self.active.graph) is None else tools_of(graph)


def name_of(declared: ToolDeclaration, tables: Mapping[str, ToolSettings]) -> str:
    """Give the function's name, or that of the table which hosts it, so that one policy holds for every caller."""
    function = declared.function
    if function.__name__ not in tables:
        for name, table in tables.items():
            place, _, attribute = (table.python or "").replace("\\", "/").rpartition(":")
            if attribute == function.__name__ and (
                place == function.__module__ or PurePath(function.__code__.co_filename).name == PurePath(place).name
            ):
                return name
    return function.__name__


def _context_parameters(declared: ToolDeclaration) -> list[str]:
    try:
        return declared.context_parameters
    except NameError:  # A hint names a class that is imported only for type checkers.
        return []


@cached(LRUCache(_CACHED_TOOLS), lock=threading.Lock())
def _describe(declared: ToolDeclaration, name: str, hidden: frozenset[str]) -> tuple[BaseTool, Parameters | None]:
    try:
        parameters = Parameters(declared.function, hidden)
    except NO_SCHEMA:
        parameters = None
    schema = parameters.schema if parameters else {}
    return StructuredTool(name=name, description="", args_schema=schema, func=declared.function), parameters
