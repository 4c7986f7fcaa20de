"""The calling end of BatchService."""

import asyncio
import contextvars
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Any, cast

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from stepwell._auth.dialer import Dialer
from stepwell._auth.principal import Principal
from stepwell._concurrency.backoff import backoff
from stepwell._concurrency.batch_queue import BatchQueue
from stepwell._concurrency.tasks import Tasks
from stepwell._serving.batch_limit import check_batched
from stepwell._wire.rpcs import method_of, path_of
from stepwell._wire.status import from_reason, from_rpc_error
from stepwell.errors import Unavailable
from stepwell.v1.batch_pb2 import BatchedCall, BatchedReply, ExchangeRequest
from stepwell.v1.batch_pb2_grpc import BatchServiceStub

DEFAULT_TIMEOUT_SECONDS = 10.0
"""For how many seconds a call is repeated, by default, while its service or Redis is unreachable."""
# A stream stays with one replica, so it is replaced now and then to spread the load.
_STREAM_LIFE = 5.0


class BatchChannel:
    """Acts as a channel for the generated stubs of internal services, and batches their unary calls on one stream.

    A call raises the catalogue's errors. It is repeated until its timeout for as long as the error is `Unavailable`.
    """

    def __init__(self, name: str, address: str, dialer: Dialer) -> None:
        self.peer = f"the {name} service at {address}"
        self._dialer = dialer
        self.direct = self._dialer.channel(address)
        self._tasks = Tasks()
        self._stream: _Stream | None = None

    @property
    def batched(self) -> grpc.aio.Channel:
        """This is the channel to give a stub. Its streaming RPCs go by the direct channel."""
        return cast(grpc.aio.Channel, self)

    def unary_unary(
        self,
        method: str,
        request_serializer: Callable[[Any], bytes],
        response_deserializer: Callable[[bytes], Any],
        **_: object,
    ) -> Callable[..., Awaitable[Any]]:
        async def call(request: Any, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> Any:
            return response_deserializer(await self._call(method, request_serializer(request), timeout))

        return call

    def unary_stream(self, method: str, **options: Any) -> Any:
        return self.direct.unary_stream(method, **options)

    async def ask(self, request: Message) -> Any:
        """Call the internal RPC that takes this request."""
        method = method_of(request.DESCRIPTOR)
        response = await self._call(path_of(method), request.SerializeToString(), DEFAULT_TIMEOUT_SECONDS)
        return GetMessageClass(method.output_type).FromString(response)

    async def relay(self, request: Message, caller: Principal, timeout: float | None = DEFAULT_TIMEOUT_SECONDS) -> Any:
        """Call, once, the public RPC that takes this request. The service checks it as the caller's own."""
        method = method_of(request.DESCRIPTOR)
        parse = GetMessageClass(method.output_type).FromString
        call = self.direct.unary_unary(path_of(method), type(request).SerializeToString, parse)
        try:
            return await call(request, timeout=timeout, metadata=self._dialer.metadata_for(caller))
        except grpc.RpcError as error:
            cause = from_rpc_error(error, self.peer)
            raise Unavailable(str(cause)) if isinstance(cause, TimeoutError) else cause from None

    async def close(self) -> None:
        await self._tasks.close()
        await self.direct.close()

    async def _call(self, method: str, request: bytes, timeout: float) -> bytes:
        check_batched(method, request)
        cause, failures = f"{self.peer} did not answer", 0
        try:
            async with asyncio.timeout(timeout):
                while True:
                    if self._stream is None or not self._stream.usable():
                        # It outlives this caller, whose context may hold a whole run.
                        self._stream = contextvars.Context().run(_Stream, self.direct, self.peer, self._tasks)
                    reply = await self._stream.send(method, request)
                    if not reply.error_reason:
                        return reply.response
                    if reply.error_reason != Unavailable.reason:
                        raise from_reason(reply.error_reason, reply.error_message)
                    cause, failures = reply.error_message, failures + 1
                    await asyncio.sleep(backoff(failures, first=0.02, longest=0.25))
        except TimeoutError:
            raise Unavailable(cause) from None


class _Stream:
    """Sends batches on one Exchange stream, and matches the replies to their callers."""

    def __init__(self, channel: grpc.aio.Channel, peer: str, tasks: Tasks) -> None:
        self._call = BatchServiceStub(channel).Exchange()
        self._peer = peer
        self._ids = itertools.count()
        self._calls: BatchQueue[BatchedCall] = BatchQueue()
        self._waiting: dict[int, asyncio.Future[BatchedReply]] = {}
        self._retire_at = time.monotonic() + _STREAM_LIFE
        tasks.spawn(self._write())
        self._reader = tasks.spawn(self._read())

    def usable(self) -> bool:
        if self._reader.done() or time.monotonic() > self._retire_at:
            self._calls.close()
            return False
        return True

    def send(self, method: str, request: bytes) -> asyncio.Future[BatchedReply]:
        call = BatchedCall(id=next(self._ids), method=method, request=request)
        self._calls.add(call, len(request))
        reply = self._waiting[call.id] = asyncio.get_running_loop().create_future()
        return reply

    async def _write(self) -> None:
        try:
            while batch := await self._calls.take():
                await self._call.write(ExchangeRequest(calls=batch))
            await self._call.done_writing()
        except (grpc.RpcError, asyncio.InvalidStateError):
            self._retire_at = 0

    async def _read(self) -> None:
        cause = f"cannot reach {self._peer}"
        try:
            async for response in self._call:
                for reply in response.replies:
                    if not (waiter := self._waiting.pop(reply.id)).done():
                        waiter.set_result(reply)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAUTHENTICATED:
                cause = f"{self._peer} refused this service; give both the same STEPWELL_AUTH__SECRET"
            elif error.code() is grpc.StatusCode.UNAVAILABLE:
                cause = str(from_rpc_error(error, self._peer))
        finally:
            self._calls.close()
            lost = BatchedReply(error_reason=Unavailable.reason, error_message=cause)
            for waiter in self._waiting.values():
                if not waiter.done():
                    waiter.set_result(lost)
