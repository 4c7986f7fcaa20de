"""Tools in any language, behind ToolProviderService."""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

import grpc

from stepwell._config.hosted import ProviderEndpoint
from stepwell._tools.interface import ToolContext, ToolError
from stepwell._wire import user_json
from stepwell._wire.channels import channel_options
from stepwell._wire.spans import trace_headers
from stepwell.errors import InvalidArgument
from stepwell.v1 import provider_pb2, tool_pb2
from stepwell.v1.provider_pb2_grpc import ToolProviderServiceStub
from stepwell_toolgateway.hosted.definitions import ToolDefinition
from stepwell_toolgateway.hosted.templates import ValueTemplates

_CONNECT_SECONDS = 2.0
_EFFECTS = {tool_pb2.TOOL_EFFECT_READ: "read", tool_pb2.TOOL_EFFECT_IDEMPOTENT: "idempotent"}
_REFUSALS = {
    *("INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "UNAUTHENTICATED"),
    *("FAILED_PRECONDITION", "OUT_OF_RANGE", "UNIMPLEMENTED"),
}
# A gRPC server with default settings hangs up on a client that pings it while idle, or more than once in 5 minutes.
_OPTIONS = list((dict(channel_options(keepalive=330)) | {"grpc.keepalive_permit_without_calls": 0}).items())


class ProviderChannels:
    """Keeps one gRPC channel for each provider, however many tools name it."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, bool], grpc.aio.Channel] = {}
        self._calls: Counter[grpc.aio.Channel] = Counter()

    @contextlib.asynccontextmanager
    async def to(self, provider: ProviderEndpoint) -> AsyncIterator[grpc.aio.Channel]:
        if (key := (provider.address, provider.tls)) not in self._open:
            await self._close_unconnected()
        if key not in self._open:
            target = f"dns:///{provider.address}"
            self._open[key] = (
                grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(), _OPTIONS)
                if provider.tls
                else grpc.aio.insecure_channel(target, _OPTIONS)
            )
        self._calls[channel := self._open[key]] += 1
        try:
            yield channel
        finally:
            self._calls[channel] -= 1
            if channel.get_state() is not grpc.ChannelConnectivity.READY:
                await self._close_unconnected()

    async def _close_unconnected(self) -> None:
        """Close the unused channels that are not connected.

        Tenants can name addresses without end, and gRPC would go on dialling each of them.
        """
        for key, channel in list(self._open.items()):
            unused = self._open.get(key) is channel and not self._calls[channel]
            if unused and channel.get_state() is not grpc.ChannelConnectivity.READY:
                del self._open[key], self._calls[channel]
                await channel.close()

    async def close(self) -> None:
        for channel in list(self._open.values()):
            await channel.close()


class ProviderClient:
    """Lists and calls the tools of one gRPC provider."""

    def __init__(
        self,
        settings: ProviderEndpoint,
        headers: ValueTemplates,
        list_headers: dict[str, str],
        channels: ProviderChannels,
    ) -> None:
        self._settings = settings
        self._headers = headers
        self._list_headers = list_headers
        self._channels = channels

    async def definitions(self) -> list[ToolDefinition]:
        request = provider_pb2.ListProvidedToolsRequest()
        listed = await self._send("ListProvidedTools", request, self._headers.shared() | self._list_headers)
        return [
            ToolDefinition(tool.name, tool.description, _schema_of(tool), _EFFECTS.get(tool.effect, "write"))
            for tool in listed.tools
        ]

    async def call(self, tool: str, arguments: dict[str, Any], context: ToolContext) -> str:
        request = provider_pb2.InvokeToolRequest(
            tool=tool,
            arguments_json=json.dumps(arguments),
            idempotency_key=context.idempotency_key,
            tenant=context.tenant,
            user_id=context.user,
            agent=context.agent,
            session_id=context.session,
            run_id=context.run_id,
        )
        reply = await self._send("InvokeTool", request, trace_headers() | self._headers.headers(context))
        if not reply.HasField("failure"):
            return str(reply.result)
        failure = reply.failure
        raise ToolError(
            failure.message,
            retryable=failure.retryable and not failure.unknown,
            retry_after=max(0, failure.retry_after_seconds),
            unknown=failure.unknown,
        )

    async def _send(self, method: str, request: object, headers: dict[str, str]) -> Any:
        async with self._channels.to(self._settings) as channel:
            # gRPC says UNAVAILABLE both before and after sending, so only connecting first can tell the two apart.
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    await channel.channel_ready()
            except TimeoutError:
                raise ToolError(f"cannot reach the provider at {self._settings.address}", retryable=True) from None
            try:
                send = getattr(ToolProviderServiceStub(channel), method)
                return await send(request, metadata=[(name.lower(), value) for name, value in headers.items()])
            except grpc.aio.AioRpcError as error:
                code = error.code().name
                raise ToolError(f"the provider gave {code}: {error.details()}", unknown=code not in _REFUSALS) from None


def _schema_of(tool: tool_pb2.Tool) -> dict[str, Any]:
    """Parse a tool's schema.

    A malformed one becomes an empty one, which is refused by itself, and not with the provider's other tools.
    """
    try:
        schema = user_json.parse("the schema", tool.input_schema_json or '{"type": "object"}')
    except InvalidArgument:
        return {}
    return schema if isinstance(schema, dict) else {}
