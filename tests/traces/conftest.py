import pytest

from tests.support.probing import Chat, deploy
from tests.traces.recorded import CONFIG


@pytest.fixture(scope="module")
def service_env():
    return {}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, deployment_class, service_env):
    with deploy(tmp_path_factory.mktemp("probes"), CONFIG, service_env, using=deployment_class) as running:
        yield running


@pytest.fixture
def chat(deployment, monkeypatch):
    monkeypatch.setenv("PROBE_DIR", str(deployment.probe_dir))
    monkeypatch.setenv("STEPWELL_ADDRESS", deployment.address)
    return Chat(deployment)
