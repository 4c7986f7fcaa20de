"""Discovers the tools of a server that lists its own."""

import asyncio
import dataclasses
import functools
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

import structlog

from stepwell._config.hosted import ServerSettings
from stepwell._config.tools import ToolSettings
from stepwell._tools.interface import ToolContext
from stepwell.errors import ConfigError
from stepwell_toolgateway.hosted.definitions import HostedTool, ToolDefinition, host_tool

log = structlog.get_logger()


class ToolServer(Protocol):
    """Lists and calls tools, as an MCP server and a gRPC provider do."""

    async def definitions(self) -> list[ToolDefinition]: ...
    async def call(self, tool: str, arguments: dict[str, Any], context: ToolContext) -> str: ...


@dataclasses.dataclass
class ServerTools:
    """Holds the tools that one server last listed, and why any are left out."""

    owner: str
    """The name of the server's table in the config."""
    source: str
    prefix: str
    settings: ServerSettings
    server: Callable[[], Awaitable[ToolServer]]
    tables: Mapping[str, ToolSettings]
    credentials: dict[str, str]

    definitions: list[ToolDefinition] | None = None
    tools: dict[str, HostedTool] = dataclasses.field(default_factory=dict)
    failure: str = ""
    """Why the server did not list its tools when it was last asked."""
    omissions: list[str] = dataclasses.field(default_factory=list)

    async def refresh(self) -> None:
        """Ask the server for its tools.

        A server that is down keeps its tools, so that calling one is an outage and not an unknown tool.
        """
        try:
            server = await self.server()
            async with asyncio.timeout(self.settings.start_timeout):
                definitions = await server.definitions()
        except Exception as error:
            cause = f"no answer in {self.settings.start_timeout:g} s" if isinstance(error, TimeoutError) else error
            if not self.failure:
                log.warning("cannot list a server's tools", server=self.owner, error=str(cause))
            self.failure = f"{self.owner}: cannot list its tools: {cause}"
            return
        if self.failure:
            log.info("a server lists its tools again", server=self.owner)
        self.failure = ""
        self.adopt(definitions)

    def adopt(self, definitions: list[ToolDefinition]) -> None:
        if definitions == self.definitions:
            return
        wanted, listed = self.settings.tools, {definition.name for definition in definitions}
        self.definitions, self.tools = definitions, {}
        self.omissions = [f"{self.owner}: it has no tool {name!r}" for name in wanted or () if name not in listed]
        for definition in definitions:
            if wanted is None or definition.name in wanted:
                try:
                    self._add(definition)
                except ConfigError as error:
                    self.omissions.append(f"{self.owner}: {error}")
        for omission in self.omissions:
            log.warning("a tool is left out", error=omission)

    def _add(self, definition: ToolDefinition) -> None:
        name = self.prefix + re.sub(r"[^A-Za-z0-9_-]", "_", definition.name)
        if name in self.tools:
            raise ConfigError(f"two of its tools would be named {name!r}")
        table = self.tables.get(name)
        schema = (table and table.parameters) or definition.schema
        hosted = ToolDefinition(
            name, definition.description, schema, definition.effect if self.settings.trusted else "write"
        )
        call = functools.partial(self._call, definition.name)
        self.tools[name] = host_tool(hosted, self.source, call, table, self.credentials)

    async def _call(self, tool: str, arguments: dict[str, Any], context: ToolContext) -> str:
        return await (await self.server()).call(tool, arguments, context)
