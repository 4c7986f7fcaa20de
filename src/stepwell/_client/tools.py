"""The part of the client that lists, calls and registers hosted tools, and finds calls that await approval."""

import math
import time
import uuid
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_json, to_secrets
from stepwell._client.results.tools import Tool, ToolCall, ToolReply
from stepwell._wire.priorities import check_priority
from stepwell.v1 import tool_pb2


class ToolMethods:
    """Gives the client its methods for hosted tools and approvals."""

    _connection: Connection

    async def tools(self) -> list[Tool]:
        """Return the hosted tools that this caller may call."""
        reply = await self._connection.call(tool_pb2.ListToolsRequest(), tool_pb2.ListToolsResponse)
        return [decode(Tool, tool) for tool in reply.tools]

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        user: str | None = None,
        priority: int = 0,
        request_id: str | None = None,
        secrets: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> ToolReply:
        """Call a hosted tool under its policy, from outside a run. A tool's failure is returned, not raised.

        The same `request_id` gives the same call, and continues it after an approval or a settlement. After `timeout`
        seconds this raises TimeoutError; a tool that has started goes on.
        """
        request = tool_pb2.CallToolRequest(
            tool=name,
            arguments_json=to_json("the arguments", {} if arguments is None else arguments),
            request_id=request_id or str(uuid.uuid4()),
            user_id=user or "",
            priority=check_priority(priority),
            secrets=to_secrets(secrets),
        )
        # The tool's policy bounds the call, and may allow it far longer than an ordinary call gets.
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        reply = await self._connection.repeat(
            lambda: self._connection.attempt(request, tool_pb2.CallToolResponse, deadline), deadline
        )
        return decode(ToolReply, reply)

    async def register_tool(self, name: str, definition: Mapping[str, Any]) -> Tool:
        """Store or replace an HTTP or provider tool. The definition has the keys of a [tools.NAME] table."""
        request = tool_pb2.RegisterToolRequest(name=name, definition_json=to_json("the definition", definition))
        return decode(Tool, (await self._connection.call(request, tool_pb2.RegisterToolResponse)).tool)

    async def unregister_tool(self, name: str) -> None:
        """Remove a registered tool, if there is one of this name."""
        await self._connection.call(tool_pb2.UnregisterToolRequest(name=name), tool_pb2.UnregisterToolResponse)

    async def approvals(self) -> AsyncGenerator[ToolCall, None]:
        """Yield the calls that await approval, oldest first.

        Decide one with `client.run(call.run_id).approve(call.id)`.
        """
        async for page in self._connection.pages(tool_pb2.ListApprovalsRequest(), tool_pb2.ListApprovalsResponse):
            for call in page.calls:
                yield decode(ToolCall, call)
