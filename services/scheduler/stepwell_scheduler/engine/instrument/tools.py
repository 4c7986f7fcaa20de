"""Hands every LangChain tool call inside a run to the tool chain."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, base

from stepwell._config.tools import DEFAULT_POLICY
from stepwell._serving.telemetry import as_current_span
from stepwell._tools.failures import classify
from stepwell_scheduler.calls.call import PARENT, SCOPE, SCOPE_KEY, ToolCall, current_config, current_scope, run_chain
from stepwell_scheduler.concurrency.bridge import run_blocking
from stepwell_scheduler.context import secrets
from stepwell_scheduler.engine.effects import preset_effect
from stepwell_scheduler.policies.journal.gateway import HOSTED_KEY

GUARDED_TOOLS: set[str] = set()
"""In a scheduler, the tools whose policy says who may call them, or that a person must agree."""


def instrument_tools() -> None:
    run, arun = inspect.unwrap(BaseTool.run), inspect.unwrap(BaseTool.arun)
    handle = inspect.unwrap(base._handle_tool_error)

    @functools.wraps(run)
    def guarded_run(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        if (call := _as_call(tool, tool_input, options)) is None:
            return run(tool, tool_input, *args, **options)
        return run_blocking(_perform(call, run, args, options, awaited=False))

    @functools.wraps(arun)
    async def guarded_arun(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        # Such a tool would end up on a thread anyway, where a timeout or a cancel would lose sight of it.
        if SCOPE.get() and type(tool)._arun is BaseTool._arun:
            return await asyncio.to_thread(guarded_run, tool, tool_input, *args, **options)
        if (call := _as_call(tool, tool_input, options)) is None:
            return await arun(tool, tool_input, *args, **options)
        return await _perform(call, arun, args, options, awaited=True)

    @functools.wraps(handle)
    def handle_error(error: Exception, **options: Any) -> Any:
        """A write that may have taken effect must not pass for one that has failed."""
        call = PARENT.get()
        if (
            isinstance(call, ToolCall)
            and call.effect == "write"
            and not call.detached
            and classify(error, call.unrelated_errors).unknown
        ):
            raise error
        return handle(error, **options)

    base._handle_tool_error = handle_error  # type: ignore[assignment]
    BaseTool.run, BaseTool.arun = guarded_run, guarded_arun  # type: ignore[method-assign, assignment]


def _as_call(tool: BaseTool, tool_input: Any, options: dict[str, Any]) -> ToolCall | None:
    given: Any = options.get("config") or {}
    config = current_config() or given
    if (scope := current_scope(given.get("configurable", {}).get(SCOPE_KEY))) is None:
        if tool.name in GUARDED_TOOLS and not (tool.metadata or {}).get(HOSTED_KEY):
            raise RuntimeError(
                f"{tool.name} was called on a thread that belongs to no run, where its policy cannot apply; "
                "pass it the node's config, or use a thread pool"
            )
        return None
    arguments = tool._filter_injected_args(tool_input) if isinstance(tool_input, dict) else tool_input
    parent = PARENT.get()
    # A tool's async side often calls its own sync side.
    if isinstance(parent, ToolCall) and parent.tool is tool and parent.input == arguments:
        return None
    policy = scope.settings.tools.get(tool.name, DEFAULT_POLICY)
    call = ToolCall(scope, tool, config, arguments, policy.effect or preset_effect(tool, policy))
    call.model_call_id, call.hosted = options.get("tool_call_id"), bool((tool.metadata or {}).get(HOSTED_KEY))
    if call.hosted:
        call.input = tool_input
    elif isinstance(tool_input, dict):
        call.injected = {key: value for key, value in tool_input.items() if key not in arguments}
    options["config"] = given or var_child_runnable_config.get() or {}
    return call


async def _perform(
    call: ToolCall, original: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], *, awaited: bool
) -> Any:
    async def invoke() -> Any:
        call.ran = True
        has_secrets = call.scope.secrets and not call.detached
        config, extras = options["config"], {secrets.CONFIG_KEY: call.scope.secrets} if has_secrets else {}
        config = config | {"configurable": config.get("configurable", {}) | call.extra_config | extras}
        arguments = call.input | call.injected if call.injected else call.input
        parent, scope = PARENT.set(call), SCOPE.set(call.scope)
        try:
            with as_current_span(call.scope.trace_id, call.step.id):
                result = original(call.tool, arguments, *args, **options | {"config": config})
                return await result if awaited else result
        finally:
            PARENT.reset(parent)
            SCOPE.reset(scope)

    return await run_chain(call.scope.chains.tool, call, invoke)
