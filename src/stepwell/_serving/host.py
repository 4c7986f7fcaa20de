"""Runs one service: its gRPC server with health, reflection and OpenTelemetry, its metrics, and its graceful stop."""

import asyncio
import contextlib
from collections import ChainMap
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any

import grpc
import structlog
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from stepwell._auth.access import Access
from stepwell._auth.dialer import Dialer, tls_of
from stepwell._auth.principal import SERVICE
from stepwell._auth.rules import INTERNAL, rule_for
from stepwell._concurrency.tasks import Tasks
from stepwell._config import Settings
from stepwell._serving.batch_channel import BatchChannel
from stepwell._serving.batch_server import BatchServicer
from stepwell._serving.lag import watch_lag
from stepwell._serving.listening import listen
from stepwell._serving.methods import AuthInterceptor, Method, StreamCloser
from stepwell._serving.origins import OriginCheckMiddleware
from stepwell._wire.channels import server_options
from stepwell._wire.rpcs import method_of, path_of
from stepwell._wire.tls import server_credentials
from stepwell.v1 import batch_pb2

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from stepwell._serving.http import HttpServer

log = structlog.get_logger()

_CLOSING_GRACE = 2.0


class Host:
    """Runs one service's servers and background tasks. The service's `setup(host)` adds its servicers to it."""

    def __init__(self, settings: Settings, host: str, port: int, http_port: int = 0, health_port: int = 0) -> None:
        self.settings = settings
        self.tasks = Tasks()
        self.resources = contextlib.AsyncExitStack()
        """Closed last, after the server and the tasks."""
        self.drains: list[Callable[[], Awaitable[None]]] = []
        """Awaited first, while the server still answers."""
        self.withdrawals: list[Callable[[], Awaitable[None]]] = []
        """Awaited by `retire` while the ports are still open."""
        self.hand_overs: list[Callable[[float], Coroutine[Any, Any, None]]] = []
        """Awaited by `retire`, which gives each the seconds that it may take."""
        self.stop_requested = asyncio.Event()
        self.retiring = asyncio.Event()
        """Set when another process has taken this one's place, so that calls with no end of their own move there."""
        self.closing = asyncio.Event()
        """Set when long calls must end, so that their callers move to another replica."""
        self.access = Access(settings.auth, settings.end_users, self._ask_state, self.tasks)
        self.dialer = Dialer.of(settings)
        self.http_address = ""
        self._http_place = host, http_port
        self._http: contextlib.AbstractAsyncContextManager[HttpServer | None] = contextlib.nullcontext()
        self._http_server: HttpServer | None = None
        self._services: list[str] = []
        self._public: dict[str, Method] = {}
        self._state: BatchChannel | None = None
        self._tls = tls_of(settings)
        self._batchable: dict[str, Method] = {}
        self._health = health.aio.HealthServicer()
        authentication = [AuthInterceptor(ChainMap(self._public, self._batchable))] if self.access.required else []
        self._server = grpc.aio.server(
            options=server_options(settings.keepalive), interceptors=[*authentication, StreamCloser()]
        )
        listen(host, port, "--port", settings).close()
        if self._tls:
            credentials = server_credentials(self._tls, mutual=settings.tls.mutual)
            self.address = _join_host_port(host, self._server.add_secure_port(_join_host_port(host, port), credentials))
        else:
            self.address = _join_host_port(host, self._server.add_insecure_port(_join_host_port(host, port)))
        self._servers = [self._server]
        if health_port:
            # Kubernetes' gRPC probes speak no TLS.
            listen(host, health_port, "--health-port", settings).close()
            self._servers.append(grpc.aio.server(options=[("grpc.so_reuseport", 0)]))
            self._servers[-1].add_insecure_port(_join_host_port(host, health_port))

    def serve(self, file: FileDescriptor, name: str, servicer: object, *, internal: bool = False) -> None:
        service = file.services_by_name[name]
        methods = [
            Method(one, servicer, INTERNAL if internal else rule_for(one), self.access) for one in service.methods
        ]
        handlers = {method.descriptor.name: method.handler() for method in methods}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
        if internal:
            self._batchable |= {method.path: method for method in methods if not method.descriptor.server_streaming}
        else:
            self._public |= {method.path: method for method in methods}
        self._services.append(service.full_name)

    def serve_handler(self, handler: grpc.GenericRpcHandler) -> None:
        """Serve another protocol's RPCs on the gRPC port. The handler must identify its callers through `access`."""
        self._server.add_generic_rpc_handlers([handler])

    def method_for(self, request: Message) -> Method:
        """Return the public RPC that takes this request, whose checks another protocol can then apply."""
        return self._public[path_of(method_of(request.DESCRIPTOR))]

    def serve_http(self, app: "ASGIApp", *, cors: bool = False, websockets: bool = False) -> None:
        """Serve an app on the service's HTTP port, for as long as its gRPC server answers.

        `cors` admits the pages of other sites that `[http]` names.
        """
        from stepwell._serving.http import serving_http

        listener = self.resources.enter_context(listen(*self._http_place, "--http-port", self.settings))
        self.http_address = _join_host_port(self._http_place[0], listener.getsockname()[1])
        checked = OriginCheckMiddleware(app, self.settings.http, cors=cors, needs_credential=self.access.required)
        self._http = serving_http(checked, listener, self._tls, mutual=self.settings.tls.mutual, websockets=websockets)

    def connect(self, service: str) -> BatchChannel:
        channel = BatchChannel(service, getattr(self.settings, f"{service}_address"), self.dialer)
        self.resources.push_async_callback(channel.close)
        return channel

    def stop_accepting(self, grace: float) -> None:
        """Send callers to other replicas now, as a drain begins.

        Open calls go on until the drains end, or for `grace`.
        """
        self.closing.set()
        self.tasks.spawn(self._server.stop(grace + _CLOSING_GRACE))

    async def retire(self, seconds: float) -> None:
        """Leave all new work to the process that has taken this one's place, and return when the open calls have ended.

        Health turns to NOT_SERVING once no new call can reach this process.
        """
        self.retiring.set()
        for withdraw in self.withdrawals:
            await withdraw()
        async with asyncio.TaskGroup() as work:
            for hand_over in self.hand_overs:
                work.create_task(hand_over(seconds))
            calls = self.tasks.spawn(self._server.stop(seconds))
            if self._http_server:
                await self._http_server.stop_accepting()
                work.create_task(self._http_server.wait_until_idle(seconds))
            await self._health.enter_graceful_shutdown()
            await asyncio.wait([calls])

    @contextlib.asynccontextmanager
    async def running(self, setup: Callable[["Host"], Awaitable[None]]) -> AsyncIterator["Host"]:
        async with self.resources:
            try:
                await setup(self)
                await self._start()
                async with self._http as self._http_server:
                    yield self
                    await self._health.enter_graceful_shutdown()
                    for drain in self.drains:
                        await drain()
                    self.closing.set()
            finally:
                self.closing.set()
                await asyncio.gather(*(server.stop(_CLOSING_GRACE) for server in self._servers))
                await self.tasks.close()

    async def _start(self) -> None:
        if self._batchable:
            self.serve(
                batch_pb2.DESCRIPTOR, "BatchService", BatchServicer(self._batchable, self.closing), internal=True
            )
        reflection.enable_server_reflection(
            [*self._services, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        for name in self._services:
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        for server in self._servers:
            health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
            await server.start()
        self.tasks.spawn(watch_lag("service"))

    async def _ask_state(self, request: Message) -> Any:
        if own := self._batchable.get(path_of(method_of(request.DESCRIPTOR))):
            return await own.call(request, SERVICE)
        self._state = self._state or self.connect("state")
        return await self._state.ask(request)


def _join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
