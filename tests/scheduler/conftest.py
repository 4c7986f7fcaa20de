import json

import pytest

from tests.support.probing import Chat, deploy
from tests.support.provider import LocalProvider


def _dictated(messages):
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    reply = json.loads(messages[start]["content"])[sum(one["role"] == "assistant" for one in messages[start:])]
    return reply if isinstance(reply, str) else [{"name": name, "args": args} for name, args in reply]


@pytest.fixture(scope="session")
def openai():
    with LocalProvider(_dictated) as server:
        yield server


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, deployment_class, openai):
    """Shared by the tests that kill nothing. Its lease is long, so that a busy machine causes no recovery."""
    env = openai.env | {"STEPWELL_SCHEDULER__LEASE": "30s"}
    with deploy(tmp_path_factory.mktemp("probes"), env=env, using=deployment_class) as running:
        yield running


@pytest.fixture
def chat(deployment):
    return Chat(deployment)
