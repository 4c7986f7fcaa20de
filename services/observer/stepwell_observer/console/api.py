"""Calls the public gRPC API on behalf of one visitor."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar, cast

import grpc
from starlette.requests import Request

from stepwell._serving.batch_channel import BatchChannel
from stepwell._wire.status import from_rpc_error
from stepwell.errors import PermissionDenied, Unavailable
from stepwell.v1.assistant_pb2_grpc import AssistantServiceStub
from stepwell.v1.budget_pb2_grpc import BudgetServiceStub
from stepwell.v1.cron_pb2_grpc import CronServiceStub
from stepwell.v1.item_pb2_grpc import ItemServiceStub
from stepwell.v1.key_pb2_grpc import KeyServiceStub
from stepwell.v1.scheduler_pb2_grpc import SchedulerServiceStub
from stepwell.v1.session_pb2_grpc import SessionServiceStub
from stepwell.v1.tool_pb2_grpc import ToolServiceStub
from stepwell.v1.trace_pb2_grpc import TraceServiceStub
from stepwell.v1.usage_pb2_grpc import UsageServiceStub
from stepwell_observer.console.cookies import credential_of

T = TypeVar("T")

# Longer than a scheduler waits for another service, so that its error, which names that service, comes first.
_TIMEOUT_SECONDS = 15.0


class ApiClient:
    """Holds stubs whose calls carry the visitor's credential and no other, and raise the catalogue's errors."""

    def __init__(self, request: Request, credential: str | None = None) -> None:
        visitor = _VisitorChannel(request.app.state.scheduler, credential or credential_of(request))
        channel = cast(grpc.aio.Channel, visitor)
        self.runs = SchedulerServiceStub(channel)
        self.sessions = SessionServiceStub(channel)
        self.traces = TraceServiceStub(channel)
        self.tools = ToolServiceStub(channel)
        self.usage = UsageServiceStub(channel)
        self.budgets = BudgetServiceStub(channel)
        self.assistants = AssistantServiceStub(channel)
        self.crons = CronServiceStub(channel)
        self.items = ItemServiceStub(channel)
        self.keys = KeyServiceStub(channel)


async def if_allowed(call: Awaitable[T]) -> T | None:
    """Return a call's result, or None if the visitor's role forbids it, for a part of a page that some roles go
    without.
    """
    try:
        return await call
    except PermissionDenied:
        return None


class _VisitorChannel:
    """Acts as a gRPC channel that sends the visitor's credential with each call."""

    def __init__(self, scheduler: BatchChannel, credential: str) -> None:
        self._scheduler = scheduler
        self._metadata = (("authorization", f"Bearer {credential}"),) if credential else ()

    def unary_unary(self, method: str, **options: Any) -> Callable[[Any], Awaitable[Any]]:
        async def call(request: Any) -> Any:
            send: Any = self._scheduler.direct.unary_unary(method, **options)
            try:
                # Even when empty: the channel's default metadata is the observer's own secret.
                return await send(request, metadata=self._metadata, timeout=_TIMEOUT_SECONDS)
            except grpc.RpcError as error:
                raise self._explain(error) from None

        return call

    def unary_stream(self, method: str, **options: Any) -> Callable[[Any], AsyncGenerator[Any, None]]:
        """A stream has no deadline. It is cancelled when its reader is closed or cancelled."""

        async def read(request: Any) -> AsyncGenerator[Any, None]:
            send: Any = self._scheduler.direct.unary_stream(method, **options)
            call = send(request, metadata=self._metadata)
            try:
                async for message in call:
                    yield message
            except grpc.RpcError as error:
                raise self._explain(error) from None
            finally:
                call.cancel()

        return read

    def _explain(self, error: grpc.RpcError) -> Exception:
        cause = from_rpc_error(error, self._scheduler.peer)
        return Unavailable(str(cause)) if isinstance(cause, TimeoutError) else cause
