"""The hosted tools of the config, and the connections that they share with registered ones."""

import asyncio
import contextlib
import functools
import importlib
from collections.abc import Awaitable, Callable

import httpx

from stepwell._config import Settings
from stepwell._config.extras import require_extra
from stepwell._config.hosted import McpSettings, ProviderEndpoint, ServerSettings
from stepwell._config.project import enter_project
from stepwell._config.tools import ToolSettings
from stepwell.v1.tool_pb2 import Tool
from stepwell_toolgateway.hosted.definitions import HostedTool, check_name, host_tool
from stepwell_toolgateway.hosted.discovery import ServerTools, ToolServer
from stepwell_toolgateway.hosted.endpoints import HttpTool, open_client
from stepwell_toolgateway.hosted.functions import PythonTool, ToolThreadPool
from stepwell_toolgateway.hosted.providers import ProviderChannels, ProviderClient
from stepwell_toolgateway.hosted.templates import ValueTemplates


class ToolSources:
    """Builds the hosted tools that the config names, and owns their threads and connections."""

    def __init__(self, settings: Settings, resources: contextlib.AsyncExitStack, closing: asyncio.Event) -> None:
        self.servers: list[ServerTools] = []
        self.channels = ProviderChannels()
        self._settings = settings
        self._resources = resources
        self._threads = ToolThreadPool(closing)
        self._fixed: dict[str, HostedTool] = {}
        resources.callback(self._threads.close)
        resources.push_async_callback(self.channels.close)

    async def load(self) -> None:
        """Build the tools, without contacting any server. Raises ConfigError for what can never work."""
        settings = self._settings
        enter_project(settings)
        for name, table in settings.tools.items():
            if table.python is not None:
                # With no event loop, as under `python file.py`: a module may call asyncio.run() while it loads.
                function = await asyncio.to_thread(PythonTool, name, table.python, settings.root, self._threads)
                self._fixed[name] = host_tool(function.definition, "python", function.call, table)
            elif table.http:
                self._fixed[name] = self.http_tool(name, table, may_read_env=True)
            elif table.provider:
                check_name(name)
                self._add_provider(f"tools.{name}", "", table.provider, ServerSettings(tools=[name]))
        for name, provider in settings.providers.items():
            check_name(name)
            self._add_provider(f"providers.{name}", f"{name}_", provider, provider)
        for name, server in settings.mcp.items():
            check_name(name)
            self._add_mcp(name, server)

    def tools(self) -> dict[str, HostedTool]:
        """Return the tools by name.

        Of two with one name, a tool with a table of its own wins, and then the earlier server.
        """
        listed = (item for server_tools in reversed(self.servers) for item in server_tools.tools.items())
        return dict(sorted((dict(listed) | self._fixed).items()))

    def http_tool(self, name: str, table: ToolSettings, *, may_read_env: bool) -> HostedTool:
        assert table.http
        headers = ValueTemplates(f"tool {name!r}", table.http.headers, may_read_env=may_read_env)
        endpoint = HttpTool(table.http, headers, self._http_client)
        definition = endpoint.definition(name, table.description or "", table.parameters)
        return host_tool(definition, "http", endpoint.call, table, headers.credentials)

    @functools.cached_property
    def _http_client(self) -> httpx.AsyncClient:
        client = open_client()
        self._resources.push_async_callback(client.aclose)
        return client

    def _add_provider(self, owner: str, prefix: str, endpoint: ProviderEndpoint, settings: ServerSettings) -> None:
        headers, list_headers = ValueTemplates(owner, endpoint.headers), ValueTemplates(owner, settings.list_headers)
        provider = ProviderClient(endpoint, headers, list_headers.shared(), self.channels)

        async def server() -> ToolServer:
            return provider

        self._add(owner, "provider", prefix, settings, server, headers)

    def _add_mcp(self, name: str, settings: McpSettings) -> None:
        owner = f"mcp.{name}"
        require_extra("mcp", f"[{owner}]")
        templates = ValueTemplates(owner, settings.headers or settings.env)
        list_headers = ValueTemplates(owner, settings.list_headers).shared()
        made: list[ToolServer] = []

        async def server() -> ToolServer:
            if not made:
                # The import takes a second or more, for which the journal must not wait.
                module = await asyncio.to_thread(importlib.import_module, f"{__package__}.mcp_server")
                made.append(mcp := module.McpServer(name, settings, templates, list_headers, self._settings.root))
                self._resources.push_async_callback(mcp.close)
            return made[0]

        self._add(owner, "mcp", f"{name}_", settings, server, templates)

    def _add(
        self,
        owner: str,
        source: str,
        prefix: str,
        settings: ServerSettings,
        server: Callable[[], Awaitable[ToolServer]],
        templates: ValueTemplates,
    ) -> None:
        tables = self._settings.tools
        self.servers.append(ServerTools(owner, source, prefix, settings, server, tables, templates.credentials))


async def inspect_sources(settings: Settings) -> tuple[list[Tool], list[str]]:
    """Return the config's hosted tools and what is wrong with their servers, with no gateway and no Redis."""
    async with contextlib.AsyncExitStack() as resources:
        sources = ToolSources(settings, resources, asyncio.Event())
        await sources.load()
        await asyncio.gather(*(server_tools.refresh() for server_tools in sources.servers))
        problems = [
            text for server_tools in sources.servers for text in (server_tools.failure, *server_tools.omissions) if text
        ]
        return [tool.spec for tool in sources.tools().values()], problems
