import contextlib
import itertools
import uuid
from pathlib import Path

import httpx2
import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

import stepwell as sdk
from tests.support.checks import nonempty

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"
HANDSHAKE, STATELESS = "legacy", "auto"
"""The SDK's modes. The first speaks 2025-11-25, and the second 2026-07-28."""

both_revisions = pytest.mark.parametrize("mode", [HANDSHAKE, STATELESS])


class Balancer(httpx2.AsyncHTTPTransport):
    """Sends each request to the next scheduler that takes a connection, and notes where each tool call went."""

    def __init__(self, urls):
        super().__init__(limits=httpx2.Limits(max_keepalive_connections=0), verify=False)
        self._urls = itertools.cycle(enumerate(urls))
        self.called = []

    async def handle_async_request(self, request):
        with contextlib.suppress(httpx2.ConnectError):
            return await self._send(request)
        return await self._send(request)

    async def _send(self, request):
        index, url = next(self._urls)
        request.url = request.url.copy_with(port=httpx2.URL(url).port)
        self.called += [index] * (b'"tools/call"' in request.content)
        return await super().handle_async_request(request)


class User:
    """Fills in each form with the next of these responses."""

    def __init__(self, *responses):
        self._responses = iter(responses)
        self.asked = []

    async def __call__(self, context, params):
        self.asked.append(params)
        response = next(self._responses)
        if isinstance(response, dict):
            return types.ElicitResult(action="accept", content=response)
        return types.ElicitResult(action=response) if isinstance(response, str) else response


@contextlib.asynccontextmanager
async def connect(deployment, key, mode, user=None, balancer=None):
    transport = balancer or Balancer(deployment.http_urls)
    async with httpx2.AsyncClient(transport=transport, headers={"authorization": f"Bearer {key}"}, timeout=60) as http:
        server = streamable_http_client(f"{deployment.http}/mcp", http_client=http)
        async with Client(server, mode=mode, elicitation_callback=user, validate_tool_results=False) as client:
            yield client


@pytest.fixture(scope="module")
def stepwell(deployment_class):
    with deployment_class(CONFIG, schedulers=2, auth=True) as one:
        yield one
        assert "Traceback" not in nonempty(one.log()), one.log()


@pytest.fixture(autouse=True)
def _quiet_client(caplog):
    """The client shares the services' log, and writes a traceback if a result comes as it closes."""
    caplog.set_level("CRITICAL", "mcp.client")


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
def key(stepwell, tenant):
    return stepwell.key(tenant=tenant, role="admin")


@pytest.fixture
def grpc(stepwell, key):
    with sdk.Client(stepwell.address, key) as client:
        yield client


@pytest.fixture
def gate(tmp_path):
    yield (gate := tmp_path / "gate")
    gate.touch()


def said(result):
    return result.content[0].text
