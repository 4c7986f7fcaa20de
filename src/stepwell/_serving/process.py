"""Runs one service as a process, until SIGTERM or SIGINT."""

import asyncio
import gc
import importlib
import os
import signal
import sys
from typing import NamedTuple

import structlog
import uvloop

from stepwell._config import Settings
from stepwell._config.project import drop_secrets, load_env
from stepwell._serving.host import Host
from stepwell._serving.listening import serve_metrics
from stepwell._serving.logs import configure_logs
from stepwell._serving.telemetry import export_rpc_spans
from stepwell._wire.lifecycle import RETIRE_SIGNAL, SERVING_EVENT

log = structlog.get_logger()

DEFAULT_PORTS = {"scheduler": 50051, "state": 50052, "toolgateway": 50053, "observer": 50054}
_RETIREMENT_SECONDS = 600.0
"""A process that `stepwell dev` has replaced keeps nobody waiting, so its calls get far longer than in a stop."""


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
    service = importlib.import_module(f"stepwell_{name}.service")

    async def setup(host: Host) -> None:
        await service.setup(host)
        # A scheduler can claim a run from here on, so a signal must no longer end it at once.
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, host.stop_requested.set)
        asyncio.get_running_loop().add_signal_handler(RETIRE_SIGNAL, host.retiring.set)
        sys.audit(SERVING_EVENT)

    async def retire_when_asked() -> None:
        await host.retiring.wait()
        try:
            await host.retire(max(_RETIREMENT_SECONDS, settings.scheduler.grace))
        finally:
            host.stop_requested.set()

    async with host.running(setup):
        gc.freeze()
        log.info("serving", address=host.address, metrics_port=metrics_port)
        retirement = host.tasks.spawn(retire_when_asked())
        await host.stop_requested.wait()
        retirement.cancel()
        log.info("stopping")
