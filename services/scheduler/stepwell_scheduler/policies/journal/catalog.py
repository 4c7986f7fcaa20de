"""What the gateway says of hosted tools."""

from typing import Any

from stepwell._config.tools import DEFAULT_POLICY, ToolPolicy
from stepwell.v1 import tool_pb2
from stepwell.v1.journal_pb2 import ReadCatalogRequest, ReadCatalogResponse
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.policies.journal.gateway import EFFECTS, Gateway
from stepwell_scheduler.policies.policy import Links, Policy, Services


class Catalog:
    """The hosted tools of one run's tenant, which are read from the gateway once."""

    def __init__(self, run: RunContext, services: Services) -> None:
        self._tenant = run.tenant
        self._gateway = services.shared(Gateway)
        self._policies = services.settings.tools
        self._response: ReadCatalogResponse | None = None

    async def find(self, call: ToolCall, name: str) -> tuple[tool_pb2.Tool | None, ToolPolicy]:
        """Give the hosted tool of this name, if there is one, and the policy that holds for it."""
        self._response = catalog = self._response or await self._gateway.ask(call, self._fetch())
        tool = next((one for one in catalog.tools if one.name == name), None)
        if name in catalog.policies_json:
            return tool, ToolPolicy.model_validate_json(catalog.policies_json[name])
        return tool, self._policies.get(name, DEFAULT_POLICY)

    async def _fetch(self) -> ReadCatalogResponse:
        return await self._gateway.peers.journal.ReadCatalog(ReadCatalogRequest(tenant=self._tenant))


class HostedToolLookup(Policy):
    """Takes a hosted tool's effect, schema and policy from the gateway, where they can change."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._catalogs = services.per_run(Catalog)

    def links(self) -> Links:
        return Links(tool=self._look_up)

    async def _look_up(self, call: ToolCall, next: Next) -> Any:
        if call.hosted:
            tool, call.policy = await self._catalogs.of(call.run).find(call, call.step.name)
            effects = {value: name for name, value in EFFECTS.items()}
            call.effect = effects.get(tool.effect, "write") if tool else "write"
            call.schema = tool.input_schema_json if tool else ""
            call.priority = call.policy.priority
        return await next()
