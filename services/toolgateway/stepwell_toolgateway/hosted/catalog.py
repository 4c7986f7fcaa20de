"""Every hosted tool: those of the config, and those that a tenant has registered."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stepwell._config.tools import ToolPolicy
from stepwell._serving.database import Database
from stepwell._serving.host import Host
from stepwell.tools import ToolContext
from stepwell.v1.tool_pb2 import Tool


@dataclass(frozen=True, slots=True)
class HostedTool:
    spec: Tool
    policy: ToolPolicy
    call: Callable[[dict[str, Any], ToolContext], Awaitable[str]]
    """Takes valid arguments, and gives text. It raises ToolError, and is cancelled when its time is up."""
    registered: bool = False


class Catalog:
    @classmethod
    async def open(cls, host: Host, database: Database) -> "Catalog":
        return cls()

    async def tools(self, tenant: str) -> Mapping[str, HostedTool]:
        return {}

    async def register(self, tenant: str, name: str, definition_json: str) -> Tool:
        raise NotImplementedError

    async def unregister(self, tenant: str, name: str) -> None:
        raise NotImplementedError
