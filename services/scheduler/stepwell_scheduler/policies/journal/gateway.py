"""A run's calls to the tool gateway. If it stays down they fail the run: no tool ever goes around it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from stepwell._config.tools import DEFAULT_POLICY, ToolPolicy
from stepwell.v1 import tool_pb2
from stepwell.v1.journal_pb2 import ReadCatalogRequest, ReadCatalogResponse
from stepwell.v1.run_pb2 import RUN_REASON_ERROR, RunError
from stepwell_scheduler.calls.call import Effect, Next, ToolCall
from stepwell_scheduler.calls.stopping import refuse
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.stop_signal import Stop, failure

T = TypeVar("T")

HOSTED_KEY = "stepwell_hosted"
EFFECTS: dict[Effect, tool_pb2.ToolEffect.ValueType] = {
    "read": tool_pb2.TOOL_EFFECT_READ,
    "idempotent": tool_pb2.TOOL_EFFECT_IDEMPOTENT,
    "write": tool_pb2.TOOL_EFFECT_WRITE,
}


async def ask(call: ToolCall, request: Coroutine[Any, Any, T]) -> T:
    """Await a call to the gateway, on the service loop."""
    settings = call.scope.settings
    try:
        async with asyncio.timeout(settings.scheduler.gateway_patience):
            return await request
    except TimeoutError:
        message = (
            f"the tool gateway at {settings.toolgateway_address} did not answer for "
            f"{settings.scheduler.gateway_patience:g} s, so {call.step.name} was not run; "
            "bring it back, and retry the run"
        )
        refuse(call, Stop(failure(RUN_REASON_ERROR, RunError(type="Unavailable", message=message)), 0))


class _Catalog:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._response: ReadCatalogResponse | None = None

    async def read(self, call: ToolCall) -> ReadCatalogResponse:
        self._response = self._response or await self._scope.bridge.call(ask(call, self._fetch()))
        return self._response

    async def _fetch(self) -> ReadCatalogResponse:
        return await self._scope.peers.journal.ReadCatalog(ReadCatalogRequest(tenant=self._scope.claim.lease.tenant))


async def hosted_tool(call: ToolCall, name: str) -> tuple[tool_pb2.Tool | None, ToolPolicy]:
    catalog = await call.scope.part(_Catalog).read(call)
    tool = next((one for one in catalog.tools if one.name == name), None)
    if name in catalog.policies_json:
        return tool, ToolPolicy.model_validate_json(catalog.policies_json[name])
    return tool, call.scope.settings.tools.get(name, DEFAULT_POLICY)


async def resolve(call: ToolCall, next: Next) -> Any:
    """The link that takes a hosted tool's effect, schema and policy from the gateway, where they can change."""
    if call.hosted:
        tool, call.policy = await hosted_tool(call, call.step.name)
        call.effect = {value: name for name, value in EFFECTS.items()}.get(tool.effect, "write") if tool else "write"
        call.schema = tool.input_schema_json if tool else ""
        call.priority, call.needs_slot = call.policy.priority, True
    return await next()
