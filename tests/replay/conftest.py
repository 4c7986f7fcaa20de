import json
from pathlib import Path

import pytest
from tests.support.openai_server import OpenAIServer

from tests.support.probing import Chat, deploy


@pytest.fixture(scope="module")
def provider():
    with OpenAIServer(lambda _: json.dumps({"word": f"draft {len(server.requests)}"})) as server:
        yield server


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, deployment_class, provider):
    config = Path(__file__).parent / "agents/stepwell.toml"
    with deploy(tmp_path_factory.mktemp("probes"), config, env=provider.env, using=deployment_class) as running:
        yield running


@pytest.fixture
def chat(deployment):
    return Chat(deployment)
