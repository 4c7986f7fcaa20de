from pathlib import Path

import pytest

from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy

CONFIG = Path(__file__).parent / "project/stepwell.toml"


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("probes"), CONFIG, using=ForkedDeployment) as running:
        yield running


@pytest.fixture
def chat(deployment):
    return Chat(deployment)
