"""Answers one request to /mcp. The SDK speaks the protocol, but for what its older revisions keep in a session."""

import contextlib
import logging
from importlib import metadata
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http import check_accept_headers
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from opentelemetry import context as trace_context
from pydantic import ValidationError
from starlette.datastructures import MutableHeaders
from starlette.responses import Response
from starlette.types import Message as AsgiMessage
from starlette.types import Receive, Scope, Send

from stepwell._wire.user_json import MAX_BYTES
from stepwell.errors import InputTooLarge, InvalidArgument, StepwellError
from stepwell_scheduler.app.conversation.profiles import list_profiles
from stepwell_scheduler.http_api.mcp import rounds, streams
from stepwell_scheduler.http_api.mcp.routes import Message, NotJson
from stepwell_scheduler.http_api.mcp.tools import AgentTool, find_tool
from stepwell_scheduler.http_api.request import HttpRequest

_VERSION = metadata.version("stepwell")

# It would log the start and the end of each request's own manager.
logging.getLogger("mcp.server").setLevel(logging.WARNING)


async def answer(request: HttpRequest, message: Message) -> Response:
    response = await _answer(request, message)
    if request.client.api.host.closing.is_set():
        # The client's next try should reach the load balancer anew.
        response.headers["connection"] = "close"
    return response


async def _answer(request: HttpRequest, message: Message) -> Response:
    version = request.headers.get("mcp-protocol-version", types.DEFAULT_NEGOTIATED_VERSION)
    has_handshake = version in HANDSHAKE_PROTOCOL_VERSIONS
    if request.method == "GET" and has_handshake and (event_id := request.headers.get("last-event-id")):
        return await streams.rejoin(request, version, event_id)
    if request.method != "POST":
        return Response(status_code=405, headers={"Allow": "POST"})
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise _wrong_media_type(415, "send the header `Content-Type: application/json`")
    try:
        body = await message.parsed()
    except InputTooLarge:
        raise
    except InvalidArgument as error:
        raise NotJson(str(error)) from None
    match body:
        case {"method": "tools/call", "params": {"name": str(name)}}:
            tool = await find_tool(request.client, name)
        case _:
            tool = None
    response = _SdkResponse(request, await message.request.body(), tool)
    if not has_handshake:
        return response
    # The SDK words the error for whatever is malformed.
    try:
        parsed = types.jsonrpc_message_adapter.validate_python(body, by_name=False)
        params = _params_of(parsed)
    except ValidationError:
        return response
    match parsed, params:
        case types.JSONRPCRequest(), types.InitializeRequestParams():
            response.headers[streams.SESSION_HEADER] = streams.new_session_id(params.capabilities)
        case types.JSONRPCRequest(), types.CallToolRequestParams() if tool:
            if not all(check_accept_headers(message.request)):
                raise _wrong_media_type(406, "send the header `Accept: application/json, text/event-stream`")
            return await streams.call_tool(request, version, tool, parsed.id, params)
        case types.JSONRPCNotification(), types.CancelledNotificationParams() if params.request_id is not None:
            await streams.cancel(request, params.request_id)
        case types.JSONRPCResponse() | types.JSONRPCError(), _:
            await streams.take_answer(request, parsed)
    return response


def _wrong_media_type(status: int, advice: str) -> InvalidArgument:
    error = InvalidArgument(advice)
    error.http_status = status
    return error


def _params_of(message: types.JSONRPCMessage) -> object:
    match message:
        case types.JSONRPCRequest(method="initialize"):
            return types.InitializeRequestParams.model_validate(message.params, by_name=False)
        case types.JSONRPCRequest(method="tools/call"):
            return types.CallToolRequestParams.model_validate(message.params, by_name=False)
        case types.JSONRPCNotification(method="notifications/cancelled"):
            return types.CancelledNotificationParams.model_validate(message.params, by_name=False)
    return None


class _SdkResponse(Response):
    """Hands a request to a server of the SDK's that is made for this caller, and that ends with the response."""

    def __init__(self, request: HttpRequest, body: bytes, tool: AgentTool | None) -> None:
        self.raw_headers = []
        self._request = request
        self._body = body
        self._tool = tool
        self._trace = trace_context.get_current()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[AsgiMessage] = [{"type": "http.request", "body": self._body}]

        async def receive_again() -> AsgiMessage:
            return unread.pop() if unread else await receive()

        async def send_with_headers(message: AsgiMessage) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self.headers)
            await send(message)

        server = Server[Any](
            "Stepwell",
            version=_VERSION,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=lambda _: self._tool.schema if self._tool else None,
        )
        is_modern = self._request.headers.get("mcp-protocol-version") not in (None, *HANDSHAKE_PROTOCOL_VERSIONS)
        manager = StreamableHTTPSessionManager(
            server, json_response=not is_modern, stateless=True, max_request_body_size=MAX_BYTES
        )
        with contextlib.ExitStack() as stack:
            stack.callback(trace_context.detach, trace_context.attach(self._trace))
            async with manager.run():
                await manager.handle_request(scope, receive_again, send_with_headers)

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        try:
            profiles = await list_profiles(self._request.client)
        except StepwellError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error), {"reason": error.reason}) from None
        return types.ListToolsResult(tools=[AgentTool(one).describe() for one in profiles])

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if self._tool is None:
            raise MCPError(types.INVALID_PARAMS, f"no tool {params.name!r:.80}; tools/list gives this caller's")
        return await rounds.call_tool(self._request, self._tool, context, params)
