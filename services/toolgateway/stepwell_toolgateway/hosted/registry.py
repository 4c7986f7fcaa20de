"""The remote tools that tenants register, which every replica reads from Redis."""

import asyncio
import dataclasses
import functools
import json
import uuid
from collections.abc import Mapping
from typing import Any

import structlog
from pydantic import ValidationError

from stepwell._config.access import AuthSettings
from stepwell._config.hosted import ToolSource
from stepwell._config.tools import ToolSettings, check_fallbacks
from stepwell._redis.database import Database
from stepwell._tools.interface import ToolError
from stepwell._wire import user_json
from stepwell.errors import ConfigError, InvalidArgument
from stepwell_toolgateway.hosted.definitions import HostedTool, ToolDefinition, check_name, host_tool
from stepwell_toolgateway.hosted.providers import ProviderClient
from stepwell_toolgateway.hosted.restrictions import check_host, check_references, check_template
from stepwell_toolgateway.hosted.sources import ToolSources
from stepwell_toolgateway.hosted.templates import ValueTemplates
from stepwell_toolgateway.keys import Key, registry_tag

log = structlog.get_logger()

MAX_TOOLS = 1000
_MAX_DEFINITION_BYTES = 256 * 2**10
_LIST_SECONDS = 10.0


@dataclasses.dataclass(frozen=True, slots=True)
class _Snapshot:
    """Holds one version of a tenant's registered tools, as this replica has built them."""

    version: bytes
    definitions: dict[str, bytes]
    tools: dict[str, HostedTool]


_EMPTY = _Snapshot(b"", {}, {})


class Registry:
    """Validates and stores the tools that tenants register, and keeps a snapshot of each tenant's."""

    def __init__(
        self, database: Database, sources: ToolSources, tables: Mapping[str, ToolSettings], auth: AuthSettings
    ) -> None:
        self._database = database
        self._sources = sources
        self._tables = tables
        self._auth = auth
        self._snapshots: dict[str, _Snapshot] = {}

    async def tools(self, tenant: str) -> dict[str, HostedTool]:
        """Return a tenant's registered tools. This costs one small read, unless they have changed."""
        key = self._database.key(registry_tag(tenant), Key.REGISTRY)
        snapshot = self._snapshots.get(tenant, _EMPTY)
        if (await self._database.command("HGET", key, "") or b"") != snapshot.version:
            stored = await self._database.command("HGETALL", key)
            snapshot = self._snapshots[tenant] = self._update(self._snapshots.get(tenant, _EMPTY), stored)
        return snapshot.tools

    async def register(self, tenant: str, name: str, definition_json: str) -> HostedTool:
        definition = user_json.parse("the definition", definition_json, _MAX_DEFINITION_BYTES)
        try:
            check_name(name)
            table = _read_table(definition)
            check_host(table, self._auth)
            if name in self._tables and (policy := sorted(table.model_fields_set - ToolSource.model_fields.keys())):
                raise ConfigError(f"the config sets the policy of {name!r}; leave out {', '.join(policy)}")
            if table.provider and table.parameters is None:
                offered = await self._ask_provider(name, table)
                definition |= {"description": table.description or offered.description, "parameters": offered.schema}
            tool = self._build(name, definition)
        except ConfigError as error:
            raise InvalidArgument(str(error)) from None
        others: dict[str, Any] = {other: one.policy for other, one in (await self.tools(tenant)).items()}
        try:
            check_fallbacks({**self._tables, **others, name: tool.policy})  # type: ignore[dict-item]
        except ValueError as error:
            raise InvalidArgument(str(error)) from None
        await self._write(tenant, name, json.dumps(definition))
        return tool

    async def unregister(self, tenant: str, name: str) -> None:
        if not name:
            raise InvalidArgument("the tool's name is empty")
        await self._write(tenant, name, "")

    async def _write(self, tenant: str, name: str, definition: str) -> None:
        reply = await self._database.script(
            "write_registry",
            registry_tag(tenant),
            name=name,
            definition=definition,
            version=uuid.uuid4().hex,
            limit=MAX_TOOLS,
        )
        if reply == b"full":
            raise InvalidArgument(f"the tenant has {MAX_TOOLS} registered tools, which is the limit; unregister one")

    def _update(self, old: _Snapshot, stored: dict[bytes, bytes]) -> _Snapshot:
        definitions = {name.decode(): definition for name, definition in sorted(stored.items()) if name}
        tools = {}
        for name, definition in definitions.items():
            try:
                unchanged = name in old.tools and old.definitions[name] == definition
                tools[name] = old.tools[name] if unchanged else self._build(name, json.loads(definition))
            except ConfigError as error:
                log.warning("a registered tool is left out", tool=name, error=str(error))
        return _Snapshot(stored.get(b"", b""), definitions, tools)

    def _build(self, name: str, definition: object) -> HostedTool:
        table = _read_table(definition)
        check_host(table, self._auth)
        check_template(table.template or "")
        if name in self._tables:
            # The operator's policy stands, whatever a tenant registers under that name.
            table = self._tables[name].model_copy(update={key: getattr(table, key) for key in ToolSource.model_fields})
        if table.http:
            tool = self._sources.http_tool(name, table, may_read_env=False)
        else:
            offered = ToolDefinition(name, "", table.parameters or {})
            tool = host_tool(offered, "provider", functools.partial(self._provider(name, table).call, name), table)
        check_references(json.loads(tool.spec.input_schema_json))
        return dataclasses.replace(tool, registered=True)

    def _provider(self, name: str, table: ToolSettings) -> ProviderClient:
        assert table.provider
        headers = ValueTemplates(f"tool {name!r}", table.provider.headers, may_read_env=False)
        return ProviderClient(table.provider, headers, {}, self._sources.channels)

    async def _ask_provider(self, name: str, table: ToolSettings) -> ToolDefinition:
        try:
            async with asyncio.timeout(_LIST_SECONDS):
                offered_tools = await self._provider(name, table).definitions()
        except (ToolError, TimeoutError) as error:
            cause = str(error) or "the provider did not answer"
            raise ConfigError(f"{cause}; start it, or give the tool's description and parameters") from None
        for offered in offered_tools:
            if offered.name == name:
                return offered
        raise ConfigError(
            f"the provider has no tool {name!r}; it lists: {', '.join(one.name for one in offered_tools):.500}"
        )


def _read_table(definition: object) -> ToolSettings:
    if not isinstance(definition, dict):
        raise ConfigError("the definition must be a JSON object, with the keys of a [tools.NAME] table")
    if definition.keys() & {"python", "command"} or ".py:" in str(definition.get("repair_model")):
        raise ConfigError("a registered tool cannot name Python code or a command; put that in the config")
    try:
        table = ToolSettings.model_validate(definition)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        where, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            cause = "a [tools.NAME] table has no such key"
        raise ConfigError(f"{where:.80}: {cause}" if where else cause) from None
    if not table.is_hosted:
        raise ConfigError("the definition has no source; give it `http` or `provider`")
    return table
