from pathlib import Path

import pytest

from tests.support.probing import Chat, deploy


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, deployment_class):
    config, env = Path(__file__).parent / "agents/stepwell.toml", {"STEPWELL_SECRETS_KEY": "k" * 32}
    with deploy(tmp_path_factory.mktemp("probes"), config, env, using=deployment_class) as running:
        yield running


@pytest.fixture
def chat(deployment):
    return Chat(deployment)
