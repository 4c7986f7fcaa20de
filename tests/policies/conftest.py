from pathlib import Path

import grpc
import pytest

from stepwell._wire.channels import channel_options
from stepwell.v1.tool_pb2_grpc import ToolServiceStub
from tests.support.probing import Chat, deploy
from tests.support.provider import LocalProvider


@pytest.fixture(scope="session")
def policies_config():
    return Path(__file__).parent / "agents/stepwell.toml"


@pytest.fixture(scope="session")
def provider():
    with LocalProvider(None) as server:
        yield server


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, deployment_class, provider, policies_config):
    probes = tmp_path_factory.mktemp("probes")
    with deploy(probes, policies_config, env=provider.env, using=deployment_class) as running:
        yield running


@pytest.fixture
def chat(deployment):
    return Chat(deployment)


@pytest.fixture
def tools(deployment):
    with grpc.insecure_channel(deployment.address, channel_options()) as channel:
        yield ToolServiceStub(channel)


@pytest.fixture
def replies(provider):
    """Give the provider its replies, and get its requests. The last reply repeats."""

    def script(*given):
        provider.requests.clear()
        provider.script = lambda _: given[min(len(provider.requests), len(given)) - 1]
        return provider.requests

    return script
