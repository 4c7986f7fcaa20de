"""The link that applies a tool's failure policy: retry, fall back, tell the model, or end the run."""

import asyncio
import functools
import json
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langgraph.errors import GraphBubbleUp

from stepwell._tools import failures
from stepwell.tools import ToolError
from stepwell.v1.run_pb2 import RUN_REASON_TOOL_ABORT, RunError
from stepwell_scheduler import plain
from stepwell_scheduler.calls.call import Next, Told, ToolCall
from stepwell_scheduler.calls.stopping import Refused, fail
from stepwell_scheduler.calls.tries import begin_try, retryable
from stepwell_scheduler.concurrency.bridge import is_blocking, wait
from stepwell_scheduler.engine.inventory import tools_of
from stepwell_scheduler.policies.journal import gateway
from stepwell_scheduler.policies.journal.policy import supersede
from stepwell_scheduler.policies.retries.models import pause


async def handle_failure(call: ToolCall, next: Next) -> Any:
    if not call.policy.retries:
        return await _handle(call, next)
    with retryable(call):
        return await _handle(call, next)


async def _handle(call: ToolCall, next: Next) -> Any:
    policy, name = call.policy, call.step.name
    tries = failures.Tries(name, policy, is_write=call.effect == "write")
    while True:
        try:
            return await next()
        except (GraphBubbleUp, Told):
            raise
        except Exception as raised:
            error = failures.classify(raised)
            if (seconds := tries.pause_after(error)) is None:
                if tries.may_fall_back(error) and (fallback := await _fall_back(call)):
                    return fallback[0]
                # With no policy, a graph sees its own tool's exception as it would without Stepwell.
                ours = isinstance(raised, ToolError) or policy.retries
                action = policy.on_failure or ("skip" if ours else "raise")
                if action == "abort":
                    message = plain.to_text(f"{name} failed: {error}"[:2000])
                    fail(call, RUN_REASON_TOOL_ABORT, RunError(type=type(raised).__name__, message=message))
                if action == "raise" or (call.model_call_id is None and policy.on_failure is None):
                    raise
                text = plain.to_text(tries.explain(error))
                return text if call.model_call_id is None else call.answer(text, error=True)
        call.notice("retry", f"{name} failed; trying again in {seconds:.1f} s")
        await pause(call, seconds)
        call.start_over()
        begin_try(call)


async def _fall_back(call: ToolCall) -> tuple[Any] | None:
    name = call.policy.fallback_tool
    if name and (tool := await _find(call, name)):
        call.notice("retry", f"{call.step.name} failed; falling back on {name}")
        return (await supersede(call, functools.partial(_invoke, call, tool)),)
    if call.policy.fallback_value is not None:
        call.notice("retry", f"{call.step.name} failed; the model gets its fallback value")
        return (call.answer(call.policy.fallback_value),)
    return None


async def _invoke(call: ToolCall, tool: BaseTool) -> Any:
    hosted = (tool.metadata or {}).get(gateway.HOSTED_KEY)
    input = call.input | call.injected if call.injected and not hosted else call.input
    if call.model_call_id is not None:
        input = {"type": "tool_call", "name": tool.name, "args": input, "id": call.model_call_id}
    if not is_blocking():
        return await tool.ainvoke(input)
    if getattr(tool, "func", True) is None and getattr(tool, "coroutine", None):
        return await wait(call.scope.bridge.in_thread(asyncio.run, tool.ainvoke(input)))
    return tool.invoke(input)


async def _find(call: ToolCall, name: str) -> BaseTool | None:
    if (graph := call.scope.graph) is None:
        raise Refused
    if own := tools_of(graph).get(name):
        return own
    if (hosted := (await gateway.hosted_tool(call, name))[0]) is None:
        call.notice("retry", f"the fallback tool {name} is neither in one of the graph's ToolNodes nor hosted")
        return None
    return StructuredTool(
        name=name, args_schema=json.loads(hosted.input_schema_json), metadata={gateway.HOSTED_KEY: True}
    )
