import json
from pathlib import Path

import pytest

from stepwell.testing import tool_call
from tests.support.probing import Chat, deploy
from tests.support.provider import HttpError, LocalProvider, Reply


@pytest.fixture(scope="module")
def provider():
    def script(messages):
        asked = messages.request
        if asked.model == "flaky" and [one["model"] for one in server.requests].count("flaky") == 1:
            return HttpError(503)
        if asked.body.get("tools"):
            return Reply("Looking.", tool_calls=[tool_call("look_up", text=text) for text in "ab"])
        return json.dumps({"word": f"draft {len(server.requests)}"})

    with LocalProvider(script) as server:
        yield server


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, deployment_class, provider):
    config = Path(__file__).parent / "agents/stepwell.toml"
    with deploy(tmp_path_factory.mktemp("probes"), config, env=provider.env, using=deployment_class) as running:
        yield running


@pytest.fixture
def chat(deployment, provider):
    provider.reset()
    return Chat(deployment)
