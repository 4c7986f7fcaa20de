from pathlib import Path

import pytest

from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy
from tests.support.provider import LocalProvider


@pytest.fixture(scope="module")
def provider():
    with LocalProvider() as running:
        yield running


@pytest.fixture(scope="module")
def deployment(request, tmp_path_factory, provider):
    config = Path(__file__).parent / "project" / request.module.CONFIG
    with deploy(tmp_path_factory.mktemp("probes"), config, provider.env, using=ForkedDeployment) as running:
        yield running


@pytest.fixture
def chat(deployment):
    return Chat(deployment)
