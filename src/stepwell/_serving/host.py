"""Runs one service: its gRPC server with health, reflection and OpenTelemetry, its metrics, and its graceful stop."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

import grpc
import structlog
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from opentelemetry.instrumentation.grpc import aio_server_interceptor
from prometheus_client import start_http_server

from stepwell._config import Settings
from stepwell._serving.batch_channel import BatchChannel
from stepwell._serving.batch_server import BatchServicer
from stepwell._serving.lag import watch_lag
from stepwell._serving.methods import Method, StreamCloser
from stepwell._serving.tasks import Tasks
from stepwell._wire.channels import server_options
from stepwell.errors import ConfigError
from stepwell.v1 import batch_pb2

if TYPE_CHECKING:
    from starlette.types import ASGIApp

log = structlog.get_logger()

_CLOSING_GRACE = 2.0


class Host:
    """What a service's `setup(host)` builds on."""

    def __init__(self, settings: Settings, host: str, port: int, http_port: int = 0) -> None:
        self.settings = settings
        self.tasks = Tasks()
        self.resources = contextlib.AsyncExitStack()
        """Closed last, after the server and the tasks."""
        self.drains: list[Callable[[], Awaitable[None]]] = []
        """Awaited first, while the server still answers."""
        self.stop_requested = asyncio.Event()
        self.closing = asyncio.Event()
        """Set when long calls must end, so that their callers move to another replica."""
        self.http_address = ""
        self._http_place = host, http_port
        self._http: contextlib.AbstractAsyncContextManager[None] = contextlib.nullcontext()
        self._services: list[str] = []
        self._public: set[str] = set()
        self._batchable: dict[str, Method] = {}
        self._health = health.aio.HealthServicer()
        self._server = grpc.aio.server(
            options=server_options(settings.keepalive),
            # A span for a stream that carries thousands of runs' commits would say nothing.
            interceptors=[StreamCloser(), aio_server_interceptor(filter_=self._is_public)],  # type: ignore[no-untyped-call]
        )
        _listen(host, port, "--port", settings).close()
        self.address = _spell(host, self._server.add_insecure_port(_spell(host, port)))

    def serve(self, file: FileDescriptor, name: str, servicer: object, *, internal: bool = False) -> None:
        service = file.services_by_name[name]
        methods = [Method(method, servicer, internal=internal) for method in service.methods]
        handlers = {method.descriptor.name: method.handler() for method in methods}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
        if internal:
            self._batchable |= {method.path: method for method in methods if not method.descriptor.server_streaming}
        else:
            self._public.add(service.full_name)
        self._services.append(service.full_name)

    def serve_http(self, app: "ASGIApp") -> None:
        """On the service's HTTP port, for as long as its gRPC server answers."""
        from stepwell._serving.http import serving_http

        listener = self.resources.enter_context(_listen(*self._http_place, "--http-port", self.settings))
        self.http_address = _spell(self._http_place[0], listener.getsockname()[1])
        self._http = serving_http(app, listener)

    def connect(self, service: str) -> BatchChannel:
        channel = BatchChannel(service, getattr(self.settings, f"{service}_address"), self.settings.keepalive)
        self.resources.push_async_callback(channel.close)
        return channel

    @contextlib.asynccontextmanager
    async def running(self, setup: Callable[["Host"], Awaitable[None]]) -> AsyncIterator["Host"]:
        async with self.resources:
            try:
                await setup(self)
                await self._start()
                async with self._http:
                    yield self
                    await self._health.enter_graceful_shutdown()
                    for drain in self.drains:
                        await drain()
                    self.closing.set()
            finally:
                self.closing.set()
                await self._server.stop(_CLOSING_GRACE)
                await self.tasks.close()

    async def _start(self) -> None:
        if self._batchable:
            self.serve(
                batch_pb2.DESCRIPTOR, "BatchService", BatchServicer(self._batchable, self.closing), internal=True
            )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            [*self._services, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        for name in self._services:
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()
        self.tasks.spawn(watch_lag("service"))

    def _is_public(self, call: grpc.HandlerCallDetails) -> bool:
        return call.method[1:].partition("/")[0] in self._public


def serve_metrics(host: str, port: int, settings: Settings) -> int:
    """Serve /metrics from a thread, so that a busy event loop can still be observed. Returns the port."""
    _listen(host, port, "--metrics-port", settings).close()
    server, _ = start_http_server(port, host)
    return int(server.server_port)


def _spell(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(host: str, port: int, flag: str, settings: Settings) -> socket.socket:
    """gRPC reports a busy port with no cause, and with noise of its own on standard error."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not ipaddress.ip_address(address[0]).is_loopback and not settings.allow_unauthenticated:
            raise ConfigError(
                f"anyone who can reach {host} could use every RPC; listen on 127.0.0.1, "
                "or set STEPWELL_ALLOW_UNAUTHENTICATED=true on a network that you trust"
            )
        return socket.create_server(address[:2], family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0].lower()
        raise ConfigError(f"cannot listen on {host}:{port}: {cause}; stop what uses it, or pass {flag}") from None
