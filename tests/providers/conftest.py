from pathlib import Path

import pytest

from tests.providers.talks import Talk
from tests.support.probing import deploy
from tests.support.provider import LocalProvider


@pytest.fixture(scope="session")
def server():
    with LocalProvider() as running:
        yield running


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, server):
    with deploy(
        tmp_path_factory.mktemp("probes"), Path(__file__).parent / "agents/stepwell.toml", server.env
    ) as running:
        yield running


@pytest.fixture
def provider(server):
    server.answer("Hello")
    server.window, server.file_tokens, server.rules = None, 0, []
    return server


@pytest.fixture
def talk(deployment, provider):
    """Start a session with an agent and a model."""
    return lambda agent, model, **state: Talk(deployment, provider, agent, {"model": model, **state})
