"""Hands every LangChain tool call inside a run to the tool chain."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool

from stepwell_scheduler.bridge import run_blocking
from stepwell_scheduler.calls.call import PARENT, SCOPE, SCOPE_KEY, ToolCall, run_chain
from stepwell_scheduler.calls.chains import TOOL_CHAIN
from stepwell_scheduler.calls.effects import preset_effect


def instrument_tools() -> None:
    run, arun = inspect.unwrap(BaseTool.run), inspect.unwrap(BaseTool.arun)

    @functools.wraps(run)
    def guarded_run(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        if (call := _as_call(tool, tool_input, options)) is None:
            return run(tool, tool_input, *args, **options)
        return run_blocking(_perform(call, functools.partial(run, tool), (tool_input, *args), options, awaited=False))

    @functools.wraps(arun)
    async def guarded_arun(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        if (call := _as_call(tool, tool_input, options)) is None:
            return await arun(tool, tool_input, *args, **options)
        return await _perform(call, functools.partial(arun, tool), (tool_input, *args), options, awaited=True)

    BaseTool.run, BaseTool.arun = guarded_run, guarded_arun  # type: ignore[method-assign, assignment]


def _as_call(tool: BaseTool, tool_input: Any, options: dict[str, Any]) -> ToolCall | None:
    given: Any = options.get("config") or {}
    config = var_child_runnable_config.get() or given
    if (scope := SCOPE.get() or given.get("configurable", {}).get(SCOPE_KEY)) is None:
        return None
    arguments = tool._filter_injected_args(tool_input) if isinstance(tool_input, dict) else tool_input
    parent = PARENT.get()
    # A tool's async side often calls its own sync side.
    if isinstance(parent, ToolCall) and parent.tool is tool and parent.input == arguments:
        return None
    policy = scope.settings.tools.get(tool.name)
    call = ToolCall(scope, tool, config, arguments, (policy and policy.effect) or preset_effect(tool))
    call.model_call_id, call.priority = options.get("tool_call_id"), policy.priority if policy else 0
    options["config"] = given or config
    return call


async def _perform(
    call: ToolCall, original: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], *, awaited: bool
) -> Any:
    given, *rest = args
    injected = {key: given[key] for key in given.keys() - call.input.keys()} if isinstance(given, dict) else None

    async def invoke() -> Any:
        call.ran = True
        config = options["config"]
        config = config | {"configurable": config.get("configurable", {}) | call.extra_config}
        parent, scope = PARENT.set(call), SCOPE.set(call.scope)
        try:
            result = original(
                call.input if injected is None else call.input | injected, *rest, **options | {"config": config}
            )
            return await result if awaited else result
        finally:
            PARENT.reset(parent)
            SCOPE.reset(scope)

    return await run_chain(TOOL_CHAIN, call, invoke)
