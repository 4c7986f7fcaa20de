"""The four services as programs that know each other's addresses."""

import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from stepwell._dev.child import Program
from stepwell._dev.ports import HOST, Ports
from stepwell._wire.channels import channel_options

# -P keeps a file in the user's folder from shadowing one of Stepwell's imports.
STEPWELL = [sys.executable, "-P", "-m", "stepwell"]


class Stores(NamedTuple):
    """Holds the URLs of the two stores."""

    redis_url: str
    database_url: str


def service_programs(
    config: Path, stores: Stores, schedulers: list[tuple[int, int]], api_url: str, console_port: int, ports: Ports
) -> list[Program]:
    """Return a scheduler for each pair of gRPC and HTTP ports, then the other three services."""
    others = {service: ports.pick() for service in ("state", "toolgateway", "observer")}
    shared = {
        **os.environ,
        **{f"STEPWELL_{service.upper()}_ADDRESS": f"{HOST}:{port}" for service, port in others.items()},
        "STEPWELL_SCHEDULER_ADDRESS": f"{HOST}:{schedulers[0][0]}",
        "STEPWELL_REDIS_URL": stores.redis_url,
        "STEPWELL_DATABASE_URL": stores.database_url,
        "STEPWELL_LOG_FORMAT": os.environ.get("STEPWELL_LOG_FORMAT") or "text",
        # Only loopback is listened on, so a project whose config names a JWKS needs no secret here.
        "STEPWELL_ALLOW_UNAUTHENTICATED": "true",
        "PYTHONUNBUFFERED": "1",
        "LANGGRAPH_API_URL": api_url,
    }

    def program(service: str, name: str, port: int, http_port: int) -> Program:
        address, metrics_port, health_port = f"{HOST}:{port}", ports.pick(), ports.pick()
        listening = [f"--port={port}", f"--metrics-port={metrics_port}", f"--http-port={http_port}"]
        return Program(
            service,
            name,
            [*STEPWELL, "serve", service, f"--config={config}", *listening, f"--health-port={health_port}"],
            address,
            answers=functools.partial(_is_serving, f"{HOST}:{health_port}"),
            metrics=f"http://{HOST}:{metrics_port}/metrics",
            env=shared | ({"STEPWELL_SCHEDULER__NAME": name} if service == "scheduler" else {}),
        )

    return [
        *(program("scheduler", f"scheduler-{index}", *pair) for index, pair in enumerate(schedulers)),
        *(
            program(service, service, port, console_port if service == "observer" else 0)
            for service, port in others.items()
        ),
    ]


def _is_serving(address: str) -> bool:
    with grpc.insecure_channel(address, channel_options()) as channel:
        try:
            reply = HealthStub(channel).Check(HealthCheckRequest(), timeout=1)  # type: ignore[attr-defined]
        except grpc.RpcError:
            return False
    return bool(reply.status == HealthCheckResponse.SERVING)
