"""Runs one service as a process, until SIGTERM or SIGINT."""

import asyncio
import gc
import importlib
import os
import signal
from typing import NamedTuple

import structlog
import uvloop

from stepwell._config import Settings
from stepwell._config.project import drop_secrets, load_env
from stepwell._serving.host import Host
from stepwell._serving.listening import serve_metrics
from stepwell._serving.logs import configure_logs
from stepwell._serving.telemetry import export_rpc_spans

log = structlog.get_logger()

DEFAULT_PORTS = {"scheduler": 50051, "state": 50052, "toolgateway": 50053, "observer": 50054}


class Ports(NamedTuple):
    """Holds the ports on which one service listens."""

    grpc: int
    metrics: int
    http: int
    health: int


def run_service(name: str, settings: Settings, host: str, ports: Ports) -> None:
    """Run a service until it is told to stop. Raises ConfigError if the service cannot start."""
    drop_secrets(os.environ)
    configure_logs(name, settings)
    export_rpc_spans(name)
    # Runs allocate many short-lived objects; the default threshold spends a fifth of the CPU collecting them.
    # The last number is low, since a run that waits for a model grows old, and only a full collection frees it.
    gc.set_threshold(50_000, 10, 1)
    uvloop.run(_serve(name, settings, host, ports))


async def _serve(name: str, settings: Settings, address: str, ports: Ports) -> None:
    host = Host(settings, address, ports.grpc, ports.http, ports.health)
    metrics_port = serve_metrics(address, ports.metrics, settings)
    if name == "scheduler":
        load_env(settings)
    async with host.running(importlib.import_module(f"stepwell_{name}.service").setup):
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, host.stop_requested.set)
        gc.freeze()
        log.info("serving", address=host.address, metrics_port=metrics_port)
        await host.stop_requested.wait()
        log.info("stopping")
