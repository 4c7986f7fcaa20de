import json
from pathlib import Path

import pytest

from tests.support.probing import Chat, deploy
from tests.support.provider import LocalProvider


@pytest.fixture(scope="module")
def provider():
    with LocalProvider(lambda _: json.dumps({"word": f"draft {len(server.requests)}"})) as server:
        yield server


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, deployment_class, provider):
    config = Path(__file__).parent / "agents/stepwell.toml"
    with deploy(tmp_path_factory.mktemp("probes"), config, env=provider.env, using=deployment_class) as running:
        yield running


@pytest.fixture
def chat(deployment):
    return Chat(deployment)
