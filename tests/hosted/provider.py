"""A tool provider, as a user would write it."""

import contextlib
import json

import grpc

from stepwell.v1 import provider_pb2, provider_pb2_grpc, tool_pb2


class Billing(provider_pb2_grpc.ToolProviderServiceServicer):
    async def ListProvidedTools(self, request, context):
        schema = json.dumps({"type": "object", "properties": {"do": {"type": "string"}}})
        balance = tool_pb2.Tool(
            name="balance", description="Owed.", input_schema_json=schema, effect="TOOL_EFFECT_READ"
        )
        broken = tool_pb2.Tool(name="broken", input_schema_json="{")
        return provider_pb2.ListProvidedToolsResponse(tools=[balance, tool_pb2.Tool(name="charge"), broken])

    async def InvokeTool(self, request, context):
        match json.loads(request.arguments_json).get("do"):
            case "wait":
                failure = provider_pb2.ToolFailure(message="busy", retryable=True, retry_after_seconds=4)
                return provider_pb2.InvokeToolResponse(failure=failure)
            case str(code):
                await context.abort(grpc.StatusCode[code], "no")
        token = dict(context.invocation_metadata()).get("authorization")
        return provider_pb2.InvokeToolResponse(
            result=f"{request.tool} {request.user_id} {request.idempotency_key} {token}"
        )


@contextlib.asynccontextmanager
async def providing(address="127.0.0.1:0"):
    server = grpc.aio.server()
    provider_pb2_grpc.add_ToolProviderServiceServicer_to_server(Billing(), server)
    port = server.add_insecure_port(address)
    await server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        await server.stop(None)
