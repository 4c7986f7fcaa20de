"""What every service gets from its host, seen through the state service."""

import asyncio
import signal
import sys
from urllib.request import urlopen

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from stepwell._auth.dialer import Dialer
from stepwell._config import Settings
from stepwell._serving.batch_channel import BatchChannel
from stepwell._serving.host import Host
from stepwell.errors import ConfigError, RunNotFound
from stepwell_state.service import setup
from tests.state.driver import Driver
from tests.support.redis import free_port

SERVICE = "stepwell.v1.RunStateService"


async def health(channel, service=""):
    response = await health_pb2_grpc.HealthStub(channel.direct).Check(health_pb2.HealthCheckRequest(service=service))
    return health_pb2.HealthCheckResponse.ServingStatus.Name(response.status)


async def test_a_service_has_health_and_reflection(serve, connect, standalone_url):
    channel = connect(await serve("state", redis_url=standalone_url))
    requests = [
        reflection_pb2.ServerReflectionRequest(list_services=""),
        reflection_pb2.ServerReflectionRequest(file_containing_symbol=SERVICE),
    ]

    call = reflection_pb2_grpc.ServerReflectionStub(channel.direct).ServerReflectionInfo(iter(requests))
    listed, described = [response async for response in call]

    assert [await health(channel), await health(channel, SERVICE)] == ["SERVING", "SERVING"]
    assert {SERVICE, "stepwell.v1.BatchService"} < {service.name for service in listed.list_services_response.service}
    assert b"AcceptRun" in described.file_descriptor_response.file_descriptor_proto[0]


async def test_a_stopping_service_is_unhealthy_but_answers_while_it_drains(connect, standalone_url, database_url):
    host, seen = Host(Settings(redis_url=standalone_url, database_url=database_url), "127.0.0.1", 0), []
    channel = connect(host)

    async def drain():
        seen.extend([await health(channel), await Driver(channel, None).condemn("absent")])

    async with host.running(setup):
        host.drains.append(drain)

    assert seen == ["NOT_SERVING", 0]


async def test_a_process_serves_metrics_and_ends_its_streams_cleanly_on_sigterm(standalone_url, tmp_path, monkeypatch):
    port, metrics_port = free_port(), free_port()
    monkeypatch.setenv("STEPWELL_REDIS_URL", standalone_url)
    monkeypatch.setenv("STEPWELL_DATABASE_URL", "sqlite:///history.sqlite")
    command = ["-m", "stepwell", "serve", "state", "--port", str(port), "--metrics-port", str(metrics_port)]
    process = await asyncio.create_subprocess_exec(sys.executable, *command, cwd=tmp_path)
    channel = BatchChannel("state", f"127.0.0.1:{port}", Dialer())
    state = Driver(channel, None)
    try:
        await channel.direct.channel_ready()
        with pytest.raises(RunNotFound):
            await state.read("absent")
        with await asyncio.to_thread(urlopen, f"http://127.0.0.1:{metrics_port}/metrics") as page:
            metrics = page.read().decode()
        async with state.subscribed() as call:
            process.send_signal(signal.SIGTERM)
            assert await call.read() is grpc.aio.EOF
        assert await process.wait() == 0
    finally:
        await channel.close()
        if process.returncode is None:
            process.kill()

    assert 'stepwell_rpc_seconds_count{method="ReadRun"} 1.0' in metrics
    assert 'stepwell_rpc_errors_total{method="ReadRun",reason="RUN_NOT_FOUND"} 1.0' in metrics


async def test_a_busy_port_is_refused(serve, standalone_url):
    host = await serve("state", redis_url=standalone_url)

    with pytest.raises(ConfigError, match="address already in use"):
        await serve("state", port=int(host.address.rpartition(":")[2]), redis_url=standalone_url)
