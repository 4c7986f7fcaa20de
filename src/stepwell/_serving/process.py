"""Runs one service as a process, until SIGTERM or SIGINT."""

import asyncio
import gc
import importlib
import os
import signal

import structlog
import uvloop

from stepwell._config import Settings
from stepwell._serving.host import Host, serve_metrics
from stepwell._serving.logs import configure_logs
from stepwell._serving.telemetry import export_rpc_spans

log = structlog.get_logger()

DEFAULT_PORTS = {"scheduler": 50051, "state": 50052, "toolgateway": 50053, "observer": 50054}


def run_service(name: str, settings: Settings, host: str, port: int, metrics_port: int, http_port: int) -> None:
    """Raises ConfigError if the service cannot start."""
    configure_logs(name, settings)
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
        export_rpc_spans(name)
    # Runs allocate many short-lived objects; the default threshold spends a fifth of the CPU collecting them.
    gc.set_threshold(50_000, 20, 100)
    uvloop.run(_serve(name, settings, host, port, metrics_port, http_port))


async def _serve(name: str, settings: Settings, address: str, port: int, metrics_port: int, http_port: int) -> None:
    host = Host(settings, address, port, http_port)
    metrics_port = serve_metrics(address, metrics_port, settings)
    async with host.running(importlib.import_module(f"stepwell_{name}.service").setup):
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, host.stop_requested.set)
        gc.freeze()
        log.info("serving", address=host.address, metrics_port=metrics_port)
        await host.stop_requested.wait()
        log.info("stopping")
