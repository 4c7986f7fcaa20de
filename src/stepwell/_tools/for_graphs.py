"""The gateway's tools as LangChain tools."""

import asyncio
import contextlib
import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import grpc
from langchain_core.tools import BaseTool, ToolException
from pydantic import PrivateAttr

from stepwell import Client, Tool, ToolCallState, ToolEffect
from stepwell._auth.dialer import Dialer
from stepwell._client.decoding import decode
from stepwell._wire.ids import DEFAULT_TENANT
from stepwell._wire.status import from_rpc_error
from stepwell.errors import ConfigError, Unavailable
from stepwell.v1.journal_pb2 import ReadCatalogRequest
from stepwell.v1.journal_pb2_grpc import JournalServiceStub

_GATEWAY_TIMEOUT_SECONDS = 60.0
_NAMED_TOOL_TIMEOUT_SECONDS = 5.0
_OPEN = (ToolCallState.AWAITING_APPROVAL, ToolCallState.UNKNOWN)


@dataclass
class OfflineCatalog:
    """Stands in for the gateway while a project is checked."""

    tools: Sequence[Tool]
    missing: set[str] = field(default_factory=set)


_offline_catalogs: list[OfflineCatalog] = []
_gateway: tuple[str, Dialer, bool] | None = None
TENANT = ContextVar("tenant", default="")
"""The tenant that a graph is built or run for. It is empty while modules load, since their graphs serve every tenant.
"""


def use_gateway(address: str, dialer: Dialer, *, has_tenants: bool) -> None:
    """Have `hosted_tools` read the gateway's catalogue directly, as it does in a scheduler."""
    global _gateway
    _gateway = address, dialer, has_tenants


@contextlib.contextmanager
def offline_catalog(tools: Sequence[Tool]) -> Iterator[OfflineCatalog]:
    """Have `hosted_tools` choose from these tools, with no gateway, for the length of the block."""
    _offline_catalogs.append(OfflineCatalog(tools))
    try:
        yield _offline_catalogs[-1]
    finally:
        _offline_catalogs.pop()


class _RemoteToolCaller:
    """Calls tools for an agent that runs elsewhere."""

    def __init__(self, client: Client | None, user: str | None, secrets: Mapping[str, str] | None) -> None:
        self._client = client
        self._user = user
        self._secrets = secrets
        self._open: dict[str, str] = {}
        """The request id of each call that waits for a person, so that asking for it again continues it."""

    def client(self) -> Client:
        self._client = self._client or Client()
        return self._client

    def call(self, name: str, arguments: dict[str, Any]) -> str:
        key = json.dumps([name, arguments], sort_keys=True, default=str)
        request_id = self._open.get(key) or str(uuid.uuid4())
        reply = self.client().call_tool(name, arguments, user=self._user, request_id=request_id, secrets=self._secrets)
        if reply.call and reply.call.state in _OPEN:
            self._open[key] = request_id
        else:
            self._open.pop(key, None)
        if reply.is_error:
            raise ToolException(reply.text)
        return reply.text


class HostedTool(BaseTool):
    """Presents a hosted tool to LangChain.

    Inside a run, the scheduler hands the call to the gateway, and neither method is reached.
    """

    effect: ToolEffect | None = None
    _call: Callable[[str, dict[str, Any]], str] = PrivateAttr()

    def _run(self, /, **arguments: Any) -> str:
        return self._call(self.name, arguments)

    async def _arun(self, /, **arguments: Any) -> str:
        return await asyncio.to_thread(self._call, self.name, arguments)


def make_tools(
    names: Iterable[str] | None, client: Client | None, user: str | None, secrets: Mapping[str, str] | None
) -> Iterator[BaseTool]:
    wanted = None if names is None else list(dict.fromkeys(names))
    caller = _RemoteToolCaller(client, user, secrets)
    if _offline_catalogs:
        found = {tool.name: tool for tool in _offline_catalogs[-1].tools}
        _offline_catalogs[-1].missing |= set(wanted or ()) - found.keys()
        wanted = wanted and [name for name in wanted if name in found]
    elif not client and _gateway:
        address, dialer, has_tenants = _gateway
        # A graph for all tenants gets a registered tool only if its author names it.
        tenant = TENANT.get() or ("" if has_tenants and wanted is None else DEFAULT_TENANT)
        found = _find(lambda: _read_catalog(address, dialer, tenant), wanted or [], _NAMED_TOOL_TIMEOUT_SECONDS)
    else:
        found = _find(caller.client().tools, wanted or [], 0)
    for name in found if wanted is None else wanted:
        tool = HostedTool(
            name=name,
            description=found[name].description,
            args_schema={"properties": {}, **found[name].input_schema},
            metadata={"stepwell_hosted": True},
            handle_tool_error=True,
            effect=found[name].effect,
        )
        tool._call = caller.call
        yield tool


def _find(read: Callable[[], list[Tool]], wanted: list[str], timeout: float) -> dict[str, Tool]:
    """Read the tools until the wanted ones are among them, or the timeout passes.

    A tool's server may be starting, beside this process.
    """
    give_up = None
    while True:
        found = {tool.name: tool for tool in read()}
        if not (missing := [name for name in wanted if name not in found]):
            return found
        give_up = give_up or time.monotonic() + timeout
        if time.monotonic() >= give_up:
            raise ConfigError(
                f"the gateway hosts no tool {missing[0]!r}, or its server is down, which `stepwell check` tells; "
                f"it hosts: {', '.join(found) or 'none':.200}"
            )
        time.sleep(0.2)


def _read_catalog(address: str, dialer: Dialer, tenant: str) -> list[Tool]:
    """Read every tool, since those that are kept for some agents are not listed to a caller that is no agent."""
    give_up = time.monotonic() + _GATEWAY_TIMEOUT_SECONDS
    with dialer.blocking_channel(address) as channel:
        while (left := give_up - time.monotonic()) > 0:
            try:
                reply = JournalServiceStub(channel).ReadCatalog(
                    ReadCatalogRequest(tenant=tenant), timeout=left, wait_for_ready=True
                )
                return [decode(Tool, tool) for tool in reply.tools]
            except grpc.RpcError as error:
                if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                    raise from_rpc_error(error, f"the tool gateway at {address}") from None
                time.sleep(0.2)
    raise Unavailable(f"the tool gateway at {address} did not answer for {_GATEWAY_TIMEOUT_SECONDS:g} s; start it")
