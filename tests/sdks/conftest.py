import uuid
from pathlib import Path

import pytest

from tests.sdks.clients import WORK, Clients
from tests.support.deployments import InProcessDeployment
from tests.support.provider import LocalProvider

CONFIG = Path(__file__).parent / "agents/stepwell.toml"


@pytest.fixture(scope="session")
def local_provider():
    with LocalProvider() as provider:
        yield provider


@pytest.fixture
def provider(local_provider):
    local_provider.answer("Hello there")
    local_provider.rules.clear()
    yield local_provider
    local_provider.keeps_alive = False


@pytest.fixture(scope="session")
def clients(local_provider):
    return Clients(local_provider)


@pytest.fixture(scope="module")
def deployment(local_provider):
    with InProcessDeployment(CONFIG, env=local_provider.env) as running:
        yield running


@pytest.fixture
def start(deployment):
    """Submit a run whose graph calls a function, and give its handle."""

    def submit(work, agent="plain", **options):
        WORK[name := uuid.uuid4().hex] = work
        return deployment.client.submit(agent, name, **options)

    yield submit
    WORK.clear()
