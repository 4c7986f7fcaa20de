"""`stepwell serve`."""

import os
import sys
import threading
from typing import Annotated, Literal

import typer

from stepwell._cli.arguments import ConfigFile

_METRICS_PORTS = {"scheduler": 9461, "state": 9462, "toolgateway": 9463, "observer": 9464}
_HTTP_PORTS = {"scheduler": 8123, "observer": 8124}
_EXIT_SECONDS = 3.0


def serve(
    service: Annotated[
        Literal["scheduler", "state", "toolgateway", "observer"],
        typer.Argument(metavar="SERVICE", help="What to run."),
    ],
    config: ConfigFile = None,
    host: Annotated[str, typer.Option("--host", metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="The gRPC port.", show_default="50051 to 50054, by service"),
    ] = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, metavar="N", help="The port of /metrics.", show_default="9461 to 9464, by service"
        ),
    ] = None,
    http_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            metavar="N",
            help="The port of a scheduler's HTTP API, or of the observer's console.",
            show_default="8123 or 8124",
        ),
    ] = None,
    health_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, metavar="N", help="A further gRPC port, with no TLS, that serves only health."),
    ] = None,
) -> None:
    """Run one service, until SIGTERM or Ctrl-C."""
    from stepwell._config import load_settings
    from stepwell._serving.process import DEFAULT_PORTS, Ports, run_service

    settings = load_settings(config)
    port = DEFAULT_PORTS[service] if port is None else port
    metrics_port = _METRICS_PORTS[service] if metrics_port is None else metrics_port
    http_port = _HTTP_PORTS.get(service, 0) if http_port is None else http_port
    status = 1
    try:
        run_service(service, settings, host, Ports(port, metrics_port, http_port, health_port or 0))
        status = 0
    finally:
        # Python would wait for ever for a thread that a graph left behind. Exiting at once would lose unsent spans.
        sys.stdout.flush()
        deadline = threading.Timer(_EXIT_SECONDS, os._exit, [status])
        deadline.daemon = True
        deadline.start()
