"""Every hosted tool: those of the config, and those that a tenant has registered."""

import asyncio
import contextlib
import dataclasses
import json
from collections import ChainMap
from collections.abc import Mapping

from stepwell._concurrency.backoff import backoff
from stepwell._redis.database import Database, escape
from stepwell._serving.host import Host
from stepwell.errors import InvalidArgument, Unavailable
from stepwell.v1.tool_pb2 import Tool
from stepwell_toolgateway.hosted.definitions import HostedTool, ToolDefinition
from stepwell_toolgateway.hosted.discovery import ServerTools
from stepwell_toolgateway.hosted.registry import Registry
from stepwell_toolgateway.hosted.sources import ToolSources
from stepwell_toolgateway.keys import LISTINGS_TAG, Key

__all__ = ["Catalog", "HostedTool"]

_FIRST_PAUSE = 0.25
_LISTING_SECONDS = 30 * 86400


class Catalog:
    """Finds a tenant's hosted tools by name, and keeps the lists of the config's servers fresh."""

    def __init__(self, host: Host, database: Database, sources: ToolSources) -> None:
        self._database = database
        self._sources = sources
        self._tables = host.settings.tools
        self._registry = Registry(database, sources, self._tables, host.settings.auth)
        self._configured = sources.tools()
        self._first_refreshes = [asyncio.Event() for _ in sources.servers]

    @classmethod
    async def open(cls, host: Host, database: Database) -> "Catalog":
        """Load the config's sources, without waiting for any server. Raises ConfigError for one that can never work."""
        sources = ToolSources(host.settings, host.resources, host.closing)
        await sources.load()
        catalog = cls(host, database, sources)
        for server_tools, asked in zip(sources.servers, catalog._first_refreshes, strict=True):
            host.tasks.spawn(catalog._follow(server_tools, asked))
        return catalog

    async def tools(self, tenant: str) -> Mapping[str, HostedTool]:
        """Return a tenant's tools by name.

        Just after the start, this waits until each server has listed its tools or failed to.
        """
        for asked in self._first_refreshes:
            await asked.wait()
        registered = await self._registry.tools(tenant)
        return ChainMap(self._configured, registered) if registered else self._configured

    async def register(self, tenant: str, name: str, definition_json: str) -> Tool:
        await self._refuse_configured(tenant, name)
        return (await self._registry.register(tenant, name, definition_json)).spec

    async def unregister(self, tenant: str, name: str) -> None:
        if name not in await self._registry.tools(tenant):
            await self._refuse_configured(tenant, name)
        await self._registry.unregister(tenant, name)

    async def _refuse_configured(self, tenant: str, name: str) -> None:
        await self.tools(tenant)
        if name in self._configured or (name in self._tables and self._tables[name].is_hosted):
            raise InvalidArgument(f"the tool {name!r} comes from the config, so it can be changed only there")

    async def _follow(self, server_tools: ServerTools, asked: asyncio.Event) -> None:
        failures, refresh = 0, server_tools.settings.refresh
        while True:
            try:
                await server_tools.refresh()
                with contextlib.suppress(Unavailable):
                    await self._remember(server_tools)
                self._configured = self._sources.tools()
            finally:
                asked.set()
            failures = failures + 1 if server_tools.failure else 0
            await asyncio.sleep(backoff(failures, first=_FIRST_PAUSE, longest=refresh) if failures else refresh)

    async def _remember(self, server_tools: ServerTools) -> None:
        """Store a server's tools in Redis or, if it has been down since the start, take the stored ones."""
        key = self._database.key(LISTINGS_TAG, Key.LISTING, escape(server_tools.owner))
        if not server_tools.failure:
            definitions = json.dumps([dataclasses.asdict(definition) for definition in server_tools.definitions or ()])
            await self._database.command("SET", key, definitions, "EX", _LISTING_SECONDS)
        elif server_tools.definitions is None and (stored := await self._database.command("GET", key)):
            server_tools.adopt([ToolDefinition(**definition) for definition in json.loads(stored)])
