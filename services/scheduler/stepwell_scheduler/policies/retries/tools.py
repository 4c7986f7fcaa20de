"""Applies a tool's failure policy: retry, fall back, tell the model, or end the run."""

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
from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.stopping import Refused, fail
from stepwell_scheduler.calls.tool_call import HOSTED_KEY, CallRejected, ToolCall, is_hosted
from stepwell_scheduler.concurrency.blocking import is_blocking, wait
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.journal.catalog import Catalog
from stepwell_scheduler.policies.journal.policy import supersede
from stepwell_scheduler.policies.journal.run_journal import RunJournal
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.policies.retries.pause import pause


class ToolFailurePolicy(Policy):
    """Applies the `retries`, fallbacks and `on_failure` of `[tools.NAME]`."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._bridge = services.bridge
        self._journals = services.per_run(RunJournal)
        self._catalogs = services.per_run(Catalog)

    def links(self) -> Links:
        return Links(tool=self._handle_failure)

    async def _handle_failure(self, call: ToolCall, next: Next) -> Any:
        if not call.policy.retries:
            return await self._try(call, next)
        with tries.retryable(call):
            return await self._try(call, next)

    async def _try(self, call: ToolCall, next: Next) -> Any:
        policy, name = call.policy, call.step.name
        failed = failures.RetryState(name, policy, is_write=call.effect == "write")
        while True:
            try:
                return await next()
            except (GraphBubbleUp, CallRejected):
                raise
            except Exception as raised:
                error = failures.classify(raised)
                if (seconds := failed.pause_after(error)) is None:
                    if failed.may_fall_back(error) and (fallback := await self._fall_back(call)):
                        return fallback[0]
                    # With no policy, a graph sees its own tool's exception as it would without Stepwell.
                    ours = isinstance(raised, ToolError) or policy.retries
                    action = policy.on_failure or ("skip" if ours else "raise")
                    if action == "abort":
                        message = plain.to_text(f"{name} failed: {error}"[:2000])
                        fail(call, RUN_REASON_TOOL_ABORT, RunError(type=type(raised).__name__, message=message))
                    if action == "raise" or (call.model_call_id is None and policy.on_failure is None):
                        raise
                    text = plain.to_text(failed.explain(error))
                    return text if call.model_call_id is None else call.answer(text, error=True)
            call.notice("retry", f"{name} failed; trying again in {seconds:.1f} s")
            await pause(call, self._bridge, seconds)
            call.start_over()
            tries.begin_try(call)

    async def _fall_back(self, call: ToolCall) -> tuple[Any] | None:
        name = call.policy.fallback_tool
        if name and (tool := await self._find(call, name)):
            call.notice("retry", f"{call.step.name} failed; falling back on {name}")
            return (await supersede(call, self._journals.of(call.run), functools.partial(self._invoke, call, tool)),)
        if call.policy.fallback_value is not None:
            call.notice("retry", f"{call.step.name} failed; the model gets its fallback value")
            return (call.answer(call.policy.fallback_value),)
        return None

    async def _invoke(self, call: ToolCall, tool: BaseTool) -> Any:
        input = call.input | call.injected if call.injected and not is_hosted(tool) else call.input
        if call.model_call_id is not None:
            input = {"type": "tool_call", "name": tool.name, "args": input, "id": call.model_call_id}
        if not is_blocking():
            return await tool.ainvoke(input)
        if getattr(tool, "func", True) is None and getattr(tool, "coroutine", None):
            return await wait(self._bridge.in_thread(asyncio.run, tool.ainvoke(input)))
        return tool.invoke(input)

    async def _find(self, call: ToolCall, name: str) -> BaseTool | None:
        if (tools := call.graph_tools()) is None:
            raise Refused
        if own := tools.get(name):
            return own
        if (hosted := (await self._catalogs.of(call.run).find(call, name))[0]) is None:
            call.notice("retry", f"the fallback tool {name} is neither in one of the graph's ToolNodes nor hosted")
            return None
        return StructuredTool(name=name, args_schema=json.loads(hosted.input_schema_json), metadata={HOSTED_KEY: True})
