"""An MCP server's tools. This module is slow to import, so it is loaded only when the config names a server."""

import contextlib
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import httpx2
import structlog
from mcp import Client, MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from stepwell._concurrency.tasks import Tasks
from stepwell._config.hosted import McpSettings
from stepwell._tools.interface import ToolContext, ToolError
from stepwell._wire.spans import trace_headers
from stepwell_toolgateway.hosted.definitions import ToolDefinition
from stepwell_toolgateway.hosted.mcp_connection import LAST_POST, McpConnection, PostStatus, over_http, over_stdio
from stepwell_toolgateway.hosted.statuses import status_error
from stepwell_toolgateway.hosted.templates import ValueTemplates

log = structlog.get_logger()

_MAX_PAGES = 1000
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_NO_ANSWER = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR, types.INTERNAL_ERROR)


class McpServer:
    """Lists and calls the tools of one MCP server, and connects again when it must."""

    def __init__(
        self, name: str, settings: McpSettings, templates: ValueTemplates, list_headers: dict[str, str], root: Path
    ) -> None:
        """`templates` are a URL's headers, or a command's environment."""
        self._name = f"the MCP server {name}"
        self._settings = settings
        self._templates = templates
        self._list_headers = list_headers
        self._root = root
        self._tasks = Tasks()
        self._connections: set[McpConnection] = set()
        self._shared: McpConnection | None = None

    async def close(self) -> None:
        for connection in self._connections:
            connection.abort()
        await self._tasks.join()

    async def definitions(self) -> list[ToolDefinition]:
        own = self._templates.shared() | self._list_headers if self._list_headers else None
        async with self._connected(own) as (connection, client):
            try:
                return [_definition_of(tool) for tool in await self._list(client)]
            except BaseException:
                # A server that is hung, or has forgotten the session, gets a fresh start.
                connection.retire()
                raise

    async def _list(self, client: Client) -> list[types.Tool]:
        tools: dict[str, types.Tool] = {}
        seen: set[str | None] = set()
        cursor = None
        while cursor not in seen and len(seen) < _MAX_PAGES:
            seen.add(cursor)
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                break
        else:
            log.warning("a server's list of tools never ends, so some may be missing", server=self._name)
        return list(tools.values())

    async def call(self, tool: str, arguments: dict[str, Any], context: ToolContext) -> str:
        # A session belongs to whoever opened it, so a caller's own credentials get a connection of their own.
        own = self._templates.headers(context) if self._templates.per_call else None
        meta: Any = {"stepwell/idempotency-key": context.idempotency_key, **trace_headers()}
        may_reconnect = own is None
        while True:
            async with self._connected(own) as (connection, client):
                has_session = client.protocol_version not in MODERN_PROTOCOL_VERSIONS
                LAST_POST.set(post := PostStatus())
                try:
                    result = await client.call_tool(tool, arguments, meta=meta)
                except Exception as error:
                    # After a restart, servers answer an old session with 404, as specified, or with 400.
                    if not (may_reconnect and has_session and post.status in (400, 404)):
                        raise self._explain(error, post) from None
                    may_reconnect = False
                    connection.retire()
                    continue
            if result.is_error:
                raise ToolError(_text_of(result) or "the tool failed, and did not say why")
            return _text_of(result)

    def _explain(self, error: Exception, post: PostStatus) -> ToolError:
        if post.status >= 400:
            return status_error(post.status, post.retry_after, str(error))
        if not post.status and isinstance(error.__cause__, _NOT_SENT):
            return ToolError(f"cannot reach {self._name}", retryable=True)
        if isinstance(error, MCPError) and error.code not in _NO_ANSWER:
            return ToolError(f"{self._name} refused the call: {error}")
        return ToolError(f"{self._name} gave no result: {error}", unknown=True)

    @contextlib.asynccontextmanager
    async def _connected(self, own_headers: dict[str, str] | None) -> AsyncIterator[tuple[McpConnection, Client]]:
        if own_headers is not None:
            connection = self._connect(own_headers)
        elif self._shared and not self._shared.retired:
            connection = self._shared
        else:
            connection = self._shared = self._connect(self._templates.shared())
        with connection.in_use():
            if own_headers is not None:
                connection.retire()
            yield connection, await connection.client()

    def _connect(self, values: dict[str, str]) -> McpConnection:
        settings = self._settings
        transport = (
            over_http(settings.url, values) if settings.url else over_stdio(settings.command or [], values, self._root)
        )
        connection = McpConnection(self._name, transport, settings.start_timeout, self._tasks)
        self._connections.add(connection)
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        return connection


def _definition_of(tool: types.Tool) -> ToolDefinition:
    hints = tool.annotations or types.ToolAnnotations()
    effect = "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"
    return ToolDefinition(tool.name, tool.description or tool.title or "", tool.input_schema, effect)


def _text_of(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(_text_of_block, result.content))


def _text_of_block(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(uri=uri) | types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri)):
            return f"[resource: {uri}]"
        case types.ImageContent(mime_type=kind, data=data) | types.AudioContent(mime_type=kind, data=data):
            return f"[{kind}, {len(data.rstrip('=')) * 3 // 4:,} bytes]"
    return f"[{block.type}]"
