"""Hands every call inside a run, of a LangChain tool or a declared function, to the tool chain."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool

from stepwell._config.tools import ToolSettings
from stepwell._serving.telemetry import as_current_span
from stepwell._tools.declaration import INTERCEPTORS, ToolDeclaration
from stepwell._tools.failures import classify
from stepwell_scheduler.calls.call import CURRENT_CALL
from stepwell_scheduler.calls.tool_call import ToolCall, is_hosted
from stepwell_scheduler.concurrency.blocking import run_blocking
from stepwell_scheduler.context import secrets
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ACTIVE_RUN, ACTIVE_RUN_KEY, current_config, current_run
from stepwell_scheduler.engine.function_calls import FunctionCall, name_of
from stepwell_scheduler.engine.interception import LANGCHAIN_NAMES
from stepwell_scheduler.engine.langchain_calls import LangChainToolCall
from stepwell_scheduler.engine.run_config import IDEMPOTENCY_KEY

GUARDED_TOOLS: dict[str, ToolSettings] = {}
"""In a scheduler, these are the tools whose policy says who may call them, or that a person must agree."""

_TOOL_CALL_SCHEMA = vars(BaseTool)["tool_call_schema"].fget
"""A model reads this of each tool that it is given, which may have been renamed since it was made."""


def instrument_tools() -> None:
    compat.Hook(BaseTool, "run").wrap(_wrap_run)
    compat.Hook(BaseTool, "arun").wrap(functools.partial(_wrap_arun, sync_run=BaseTool.run))
    compat.HANDLE_TOOL_ERROR.wrap(_wrap_error_handler)
    compat.Hook(BaseTool, "__init__").wrap(_noting_its_name)
    BaseTool.tool_call_schema = property(_noting_its_name(_TOOL_CALL_SCHEMA))  # type: ignore[assignment, method-assign]
    INTERCEPTORS[:] = [_call_function]


def _noting_its_name(original: compat.Function) -> compat.Function:
    def method(tool: BaseTool, /, *args: Any, **options: Any) -> Any:
        result = original(tool, *args, **options)
        LANGCHAIN_NAMES.add(tool.name)
        return result

    return method


def _wrap_run(original: compat.Function) -> compat.Function:
    def run(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        if (call := _as_call(tool, tool_input, options)) is None:
            return original(tool, tool_input, *args, **options)
        return run_blocking(_perform(call, original, args, options, awaited=False))

    return run


def _wrap_arun(original: compat.Function, sync_run: compat.Function) -> compat.Function:
    async def arun(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        # Such a tool would end up on a thread anyway, where a timeout or a cancel would lose sight of it.
        if ACTIVE_RUN.get() and compat.is_sync_only(tool):
            return await asyncio.to_thread(sync_run, tool, tool_input, *args, **options)
        if (call := _as_call(tool, tool_input, options)) is None:
            return await original(tool, tool_input, *args, **options)
        return await _perform(call, original, args, options, awaited=True)

    return arun


def _wrap_error_handler(original: compat.Function) -> compat.Function:
    def handle_error(error: Exception, **options: Any) -> Any:
        """A write that may have taken effect must not pass for one that has failed."""
        call = CURRENT_CALL.get()
        if (
            isinstance(call, ToolCall)
            and call.effect == "write"
            and not call.detached
            and classify(error, call.unrelated_errors).unknown
        ):
            raise error
        return original(error, **options)

    return handle_error


def _as_call(tool: BaseTool, tool_input: Any, options: dict[str, Any]) -> LangChainToolCall | None:
    given: Any = options.get("config") or {}
    if (active := current_run(given.get("configurable", {}).get(ACTIVE_RUN_KEY))) is None:
        if not is_hosted(tool):
            _refuse_if_guarded(tool.name, "pass it the node's config, or use a thread pool")
        return None
    arguments = compat.visible_arguments(tool, tool_input) if isinstance(tool_input, dict) else tool_input
    parent = CURRENT_CALL.get()
    # A tool's async side often calls its own sync side.
    if isinstance(parent, ToolCall) and parent.tool is tool and parent.input == arguments:
        return None
    call = LangChainToolCall(active, current_config() or given, tool, arguments)
    call.model_call_id = options.get("tool_call_id")
    if call.hosted:
        call.input = tool_input
    elif isinstance(tool_input, dict):
        call.injected = {key: value for key, value in tool_input.items() if key not in arguments}
    options["config"] = given or var_child_runnable_config.get() or {}
    return call


async def _perform(
    call: LangChainToolCall, original: compat.Function, args: tuple[Any, ...], options: dict[str, Any], *, awaited: bool
) -> Any:
    async def invoke() -> Any:
        call.ran, config = True, options["config"]
        config = config | {"configurable": config.get("configurable", {}) | _additions(call)}
        arguments = call.input | call.injected if call.injected else call.input
        try:
            with _inside(call):
                result = original(call.tool, arguments, *args, **options | {"config": config})
                return await result if awaited else result
        except Exception as error:
            call.arguments_refused = compat.came_from_argument_check(error)
            raise

    return await call.active.chains.tool.run(call, invoke)


def _call_function(declared: ToolDeclaration, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    function, parent = declared.function, CURRENT_CALL.get()
    if (active := current_run()) is None:
        _refuse_if_guarded(name_of(declared, GUARDED_TOOLS), "call it from a node, or from a thread pool")
        return function(*args, **options)
    call, awaited = FunctionCall(active, declared, args, options), inspect.iscoroutinefunction(function)
    # A LangChain tool that is made of the function has passed the chain already, under the same policy.
    if isinstance(parent, LangChainToolCall) and parent.step.name == call.step.name:
        call.idempotency_key = parent.idempotency_key
        return call.call_function()

    async def invoke() -> Any:
        call.ran = True
        with _inside(call):
            result = call.call_function()
            return await result if awaited else result

    work = active.chains.tool.run(call, invoke)
    return work if awaited else run_blocking(work)


def _refuse_if_guarded(name: str, remedy: str) -> None:
    if name in GUARDED_TOOLS:
        raise RuntimeError(
            f"{name} was called on a thread that belongs to no run, where its policy cannot apply; {remedy}"
        )


@contextlib.contextmanager
def _inside(call: LangChainToolCall | FunctionCall) -> Iterator[None]:
    parent, active = CURRENT_CALL.set(call), ACTIVE_RUN.set(call.active)
    try:
        with as_current_span(call.run.trace_id, call.step.id):
            yield
    finally:
        CURRENT_CALL.reset(parent)
        ACTIVE_RUN.reset(active)


def _additions(call: ToolCall) -> dict[str, Any]:
    """Give what the tool finds in its `configurable`, beyond what its caller gave it."""
    additions: dict[str, Any] = {}
    if call.write_channels is not call.site.write_channels:
        additions[compat.SEND_KEY] = call.write_channels
    if call.idempotency_key:
        additions[IDEMPOTENCY_KEY] = call.idempotency_key
    if call.run.secrets and not call.detached:
        additions[secrets.CONFIG_KEY] = call.run.secrets
    return additions
