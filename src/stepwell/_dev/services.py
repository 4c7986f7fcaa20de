"""The four services as programs that know each other's addresses."""

import functools
import os
import sys
from collections.abc import Mapping, Sequence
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


class Place(NamedTuple):
    """Holds the ports of one process. A service with no HTTP port has 0 for it."""

    grpc: int
    http: int
    metrics: int

    @property
    def address(self) -> str:
        return f"{HOST}:{self.grpc}"

    @property
    def metrics_url(self) -> str:
        return f"http://{HOST}:{self.metrics}/metrics"


class Replica(NamedTuple):
    """Describes one of a deployment's processes, by what stays the same when it is replaced."""

    service: str
    name: str
    place: Place


def plan_replicas(schedulers: list[tuple[int, int]], console_port: int, ports: Ports) -> list[Replica]:
    """Return a scheduler for each pair of gRPC and HTTP ports, then the other three services."""
    return [
        *(
            Replica("scheduler", f"scheduler-{index}", Place(*pair, ports.pick()))
            for index, pair in enumerate(schedulers)
        ),
        *(
            Replica(service, service, Place(ports.pick(), console_port if service == "observer" else 0, ports.pick()))
            for service in ("state", "toolgateway", "observer")
        ),
    ]


def shared_variables(addresses: Mapping[str, str], stores: Stores, api_url: str) -> dict[str, str]:
    """Return the environment of every service, given the address at which to call each."""
    return {
        **os.environ,
        **{f"STEPWELL_{service.upper()}_ADDRESS": address for service, address in addresses.items()},
        "STEPWELL_REDIS_URL": stores.redis_url,
        "STEPWELL_DATABASE_URL": stores.database_url,
        "STEPWELL_LOG_FORMAT": os.environ.get("STEPWELL_LOG_FORMAT") or "text",
        # Only loopback is listened on, so a project whose config names a JWKS needs no secret here.
        "STEPWELL_ALLOW_UNAUTHENTICATED": "true",
        "PYTHONUNBUFFERED": "1",
        "LANGGRAPH_API_URL": api_url,
    }


def service_program(
    replica: Replica, config: Path, env: Mapping[str, str], health_port: int, stepwell: Sequence[str] = STEPWELL
) -> Program:
    service, name, place = replica
    listening = [f"--port={place.grpc}", f"--metrics-port={place.metrics}", f"--http-port={place.http}"]
    return Program(
        service,
        name,
        [*stepwell, "serve", service, f"--config={config}", *listening, f"--health-port={health_port}"],
        place.address,
        answers=functools.partial(_is_serving, f"{HOST}:{health_port}"),
        metrics=place.metrics_url,
        env={**env, **({"STEPWELL_SCHEDULER__NAME": name} if service == "scheduler" else {})},
    )


def _is_serving(address: str) -> bool:
    with grpc.insecure_channel(address, channel_options()) as channel:
        try:
            reply = HealthStub(channel).Check(HealthCheckRequest(), timeout=1)  # type: ignore[attr-defined]
        except grpc.RpcError:
            return False
    return bool(reply.status == HealthCheckResponse.SERVING)
