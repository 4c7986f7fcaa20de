"""Binds a servicer's methods to a gRPC service, with one treatment of principals, errors and metrics for all.

A servicer is a plain class with a method `async def Name(self, request, caller: Principal)` for each RPC.
"""

import contextlib
import inspect
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from opentelemetry import trace
from prometheus_client import Counter, Histogram

from stepwell._auth.access import Access
from stepwell._auth.principal import Principal
from stepwell._auth.rules import INTERNAL, Rule
from stepwell._serving.telemetry import rpc_span
from stepwell._wire.rpcs import path_of
from stepwell._wire.status import to_status
from stepwell.errors import StepwellError, Unavailable

log = structlog.get_logger()
T = TypeVar("T")
M = TypeVar("M", bound=Message)

_SECONDS = Histogram(
    "stepwell_rpc_seconds",
    "Time to handle a call, batched or not.",
    ["method"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
)
_ERRORS = Counter("stepwell_rpc_errors", "Calls that failed, by the error's reason.", ["method", "reason"])

_IDENTIFIED: ContextVar[Principal] = ContextVar("stepwell_identified")
"""Whom the interceptor has found, in the task of the one call. A project's `authenticate` must not be asked twice."""

_Context = grpc.aio.ServicerContext[Any, Any]


class Method:
    """Runs one RPC of a servicer, with its access checks, span, metrics and error translation."""

    def __init__(self, descriptor: MethodDescriptor, servicer: object, rule: Rule, access: Access) -> None:
        self.descriptor = descriptor
        self.path = path_of(descriptor)
        self.parse = GetMessageClass(descriptor.input_type).FromString
        self._name = descriptor.name
        self._rule = rule
        self._access = access
        self._tracer = trace.get_tracer("stepwell")
        self._handle = getattr(servicer, descriptor.name)
        self._seconds = _SECONDS.labels(descriptor.name)
        # A rate misses the count that creates a series.
        for error in (StepwellError, Unavailable):
            _ERRORS.labels(descriptor.name, error.reason)

    async def call(self, request: Any, caller: Principal) -> Any:
        return await self.perform(request, caller, lambda admitted: self._handle(request, admitted))

    async def perform(self, request: Any, caller: Principal, work: Callable[[Principal], Awaitable[T]]) -> T:
        """Do the work of a unary RPC, under its checks of role, rate and ownership. They may change the request."""
        with self._watched():
            caller = await self._access.admit(self._name, self._rule, request, caller)
            response = await work(caller)
            if self._rule.waits:
                await self._access.confirm(caller)
            if isinstance(response, Message):
                self._access.redact(response, caller)
            return response

    async def stream(
        self, request: Any, caller: Principal, work: Callable[[Any, Principal], AsyncGenerator[M, None]]
    ) -> AsyncGenerator[M, None]:
        """Do the same for an RPC whose answer is a stream. Close it, with `contextlib.aclosing`."""
        with self._watched():
            caller = await self._access.admit(self._name, self._rule, request, caller)
            async with contextlib.aclosing(work(request, caller)) as responses:
                async for response in responses:
                    await self._access.confirm(caller)
                    self._access.redact(response, caller)
                    yield response

    async def identify(self, metadata: Any) -> Principal:
        try:
            return await self._access.identify_call(metadata or ())
        except Exception:
            with self._watched():
                raise

    def handler(self) -> "grpc.RpcMethodHandler[Any, Any]":
        serialize = GetMessageClass(self.descriptor.output_type).SerializeToString
        if self.descriptor.client_streaming:
            return grpc.stream_stream_rpc_method_handler(self._stream, self.parse, serialize)
        if self.descriptor.server_streaming:
            return grpc.unary_stream_rpc_method_handler(self._stream, self.parse, serialize)
        return grpc.unary_unary_rpc_method_handler(self._unary, self.parse, serialize)

    async def _unary(self, request: Any, context: _Context) -> Any:
        try:
            with self._span(context):
                return await self.call(request, await self._caller(context))
        except StepwellError as error:
            await _abort(context, error)

    async def _stream(self, request: Any, context: _Context) -> AsyncIterator[Any]:
        try:
            with self._span(context):
                caller = await self._caller(context)
                async with contextlib.aclosing(self.stream(request, caller, self._handle)) as responses:
                    async for response in responses:
                        yield response
        except StepwellError as error:
            await _abort(context, error)

    async def _caller(self, context: _Context) -> Principal:
        return _IDENTIFIED.get(None) or await self.identify(context.invocation_metadata())

    def _span(self, context: _Context) -> contextlib.AbstractContextManager[None]:
        # A span for a stream that carries thousands of runs' commits would say nothing.
        if self._rule is INTERNAL:
            return contextlib.nullcontext()
        return rpc_span(self._tracer, self.descriptor, context)

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except StepwellError as error:
            _ERRORS.labels(self._name, error.reason).inc()
            raise
        except Exception as error:
            _ERRORS.labels(self._name, StepwellError.reason).inc()
            log.exception("a call failed", method=self.path)
            raise StepwellError(f"{self._name} failed with {type(error).__name__}; see the log") from None
        finally:
            self._seconds.observe(time.perf_counter() - start)


class AuthInterceptor(grpc.aio.ServerInterceptor):
    """Refuses an unauthenticated call before its request is read.

    gRPC reads a request, however large it is, before it calls a unary handler.
    """

    def __init__(self, methods: Mapping[str, Method]) -> None:
        self._methods = methods

    async def intercept_service(self, continuation: Any, handler_call_details: grpc.HandlerCallDetails) -> Any:
        try:
            if method := self._methods.get(handler_call_details.method):
                _IDENTIFIED.set(await method.identify(handler_call_details.invocation_metadata))
        except StepwellError as error:
            refusal = error

            async def refuse(_: Any, context: _Context) -> None:
                await _abort(context, refusal)

            return grpc.stream_stream_rpc_method_handler(refuse)
        return await continuation(handler_call_details)


class StreamCloser(grpc.aio.ServerInterceptor):
    """Closes a stream's generator in its own task. When a client hangs up during a write, gRPC leaves that to the
    garbage collector, and OpenTelemetry then fails to leave its context."""

    async def intercept_service(self, continuation: Any, handler_call_details: grpc.HandlerCallDetails) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None or not inspect.isasyncgenfunction(handler.unary_stream):
            return handler

        async def write_all(request: Any, context: _Context) -> None:
            async with contextlib.aclosing(handler.unary_stream(request, context)) as responses:
                async for response in responses:
                    await context.write(response)

        return grpc.unary_stream_rpc_method_handler(
            write_all, handler.request_deserializer, handler.response_serializer
        )


async def _abort(context: _Context, error: StepwellError) -> None:
    status = to_status(error)
    await context.abort(status.code, status.details, status.trailing_metadata)
