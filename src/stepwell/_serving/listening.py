"""Where a service may listen, and its port for /metrics."""

import ipaddress
import socket
import threading
from collections.abc import Iterable
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import disable_created_metrics, make_wsgi_app

from stepwell._config import Settings
from stepwell._serving.origins import host_refusal
from stepwell.errors import ConfigError


def listen(host: str, port: int, flag: str, settings: Settings) -> socket.socket:
    """Open a listening socket, or raise a ConfigError that says why not. gRPC reports a busy port with no cause, and
    with noise of its own on standard error.
    """
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        require_authentication(host, settings, loopback=ipaddress.ip_address(address[0]).is_loopback)
        return socket.create_server(address[:2], family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0].lower()
        raise ConfigError(f"cannot listen on {host}:{port}: {cause}; stop what uses it, or pass {flag}") from None


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: object, **__: object) -> None:
        """A scrape is not worth a line."""


class _MetricsServer(ThreadingMixIn, WSGIServer):
    """Serves a WSGI app on a socket that listens already, with a thread for each request."""

    daemon_threads = True

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(listener.getsockname()[:2], _QuietHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.server_name, self.server_port = listener.getsockname()[:2]
        self.setup_environ()


def serve_metrics(host: str, port: int, settings: Settings) -> int:
    """Serve /metrics from a thread, so that a busy event loop can still be observed. Returns the port."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    server, metrics = _MetricsServer(listen(host, port, "--metrics-port", settings)), make_wsgi_app()

    def checked(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        reason = host_refusal(environ.get("HTTP_HOST", ""), settings.http)
        if reason is None and "HTTP_ORIGIN" not in environ:
            page: Iterable[bytes] = metrics(environ, start)
            return page
        start("403 Forbidden", [("Content-Type", "text/plain; charset=utf-8"), ("X-Content-Type-Options", "nosniff")])
        return [f"{reason or 'No page may call this port.'}\n".encode()]

    # Beyond loopback the port is open to its network, whose scrapers have names of their own for it.
    server.set_app(checked if ipaddress.ip_address(server.socket.getsockname()[0]).is_loopback else metrics)
    # It ends with the process, so it need not wake to look for a shutdown.
    threading.Thread(target=server.serve_forever, args=[None], name="metrics", daemon=True).start()
    return int(server.server_port)


def require_authentication(host: str, settings: Settings, *, loopback: bool) -> None:
    if settings.auth.path and not settings.auth.secret:
        raise ConfigError("anyone could go round auth.path by calling a service directly; set STEPWELL_AUTH__SECRET")
    if settings.auth.secret or settings.allow_unauthenticated:
        return
    if settings.auth.jwt:
        raise ConfigError("auth.jwt has no effect until authentication is on; set STEPWELL_AUTH__SECRET")
    if not loopback:
        raise ConfigError(
            f"anyone who can reach {host} could use every RPC; set STEPWELL_AUTH__SECRET, listen on 127.0.0.1, "
            "or set STEPWELL_ALLOW_UNAUTHENTICATED=true on a network that you trust"
        )
