"""A2A's gRPC service. Its SDK is imported at the first call, so the service is not among those that are reflected."""

import contextlib
import functools
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from opentelemetry import trace

from stepwell._auth.principal import Principal
from stepwell._serving.telemetry import rpc_span
from stepwell._wire.status import to_status
from stepwell._wire.user_json import MAX_BYTES
from stepwell.errors import InputTooLarge, InvalidArgument, StepwellError
from stepwell_scheduler.a2a_api import require_sdk
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.dependencies import ApiDependencies

_PREFIX = "/lf.a2a.v1.A2AService/"

_Context = grpc.aio.ServicerContext[bytes, bytes]


class A2aHandler(grpc.GenericRpcHandler):
    """Serves each of A2A's RPCs as a stream in both directions, so that a stranger's request is never read."""

    def __init__(self, api: ApiDependencies) -> None:
        self._api = api

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        if not (path := handler_call_details.method).startswith(_PREFIX):
            return None
        return grpc.stream_stream_rpc_method_handler(functools.partial(self._serve, path.removeprefix(_PREFIX)))

    async def _serve(self, name: str, _: object, context: _Context) -> None:
        try:
            caller = await self._api.host.access.identify_call(context.invocation_metadata() or ())
            require_sdk()
        except StepwellError as error:
            await context.abort(*to_status(error))
        from stepwell_scheduler.a2a_api import errors

        try:
            await self._answer(name, caller, context)
        except Exception as error:
            # A write to a client that has hung up fails too.
            if not context.done():
                await context.abort(*errors.as_status(errors.translate(error)))

    async def _answer(self, name: str, caller: Principal, context: _Context) -> None:
        from stepwell_scheduler.a2a_api.call import A2aCall
        from stepwell_scheduler.a2a_api.methods import find_method, perform
        from stepwell_scheduler.a2a_api.sizes import check_values, convert

        metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
        method, data = find_method(name, metadata.get("a2a-version", "")), await context.read() or b""
        if len(data) > MAX_BYTES:
            raise InputTooLarge(f"the request is over the limit of {MAX_BYTES:,} bytes; send a file's url instead")
        try:
            request: Any = GetMessageClass(method.input_type).FromString(data)
        except DecodeError:
            raise InvalidArgument(f"the request is not a {method.input_type.name}, or is nested too deeply") from None
        await convert(len(data), check_values, request)
        identify = functools.partial(self._api.host.access.identify_call, context.invocation_metadata() or ())
        call = A2aCall(ClientCall(self._api, caller, identify), request.tenant)
        with rpc_span(trace.get_tracer("stepwell"), method, context):
            async with contextlib.aclosing(perform(method, call, request)) as responses:
                async for response in responses:
                    await context.write(response.SerializeToString())
