import pytest

from tests.archive.conftest import mover, start, state  # noqa: F401
from tests.steering.chatting import CONFIG, SteeredChat, script
from tests.support.probing import deploy
from tests.support.provider import LocalProvider


@pytest.fixture(scope="module")
def provider():
    with LocalProvider(script) as server:
        yield server


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, deployment_class, provider):
    folder = tmp_path_factory.mktemp("probes")
    with deploy(folder, CONFIG, env=provider.env, using=deployment_class, auth=True) as running:
        yield running


@pytest.fixture
def chat(deployment, provider):
    provider.reset()
    provider.script = script
    yield SteeredChat(deployment)
    for hold in deployment.probe_dir.glob("*.hold"):
        hold.unlink()
    assert provider.refusals == []
