import contextlib
from pathlib import Path

import pytest

from stepwell import Client
from tests.cli.conftest import cli  # noqa: F401
from tests.http.conftest import gate, grpc, key, sdk, sdk_for, tenant, thread  # noqa: F401
from tests.support.checks import nonempty

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"


@pytest.fixture(scope="module")
def stepwell(deployment_class):
    with deployment_class(CONFIG, auth=True) as one:
        yield one
        assert "Traceback" not in nonempty(one.log()), one.log()


@pytest.fixture
def outbox(tmp_path):
    (path := tmp_path / "outbox").touch()
    return path


@pytest.fixture
def user(stepwell, tenant, sdk_for):  # noqa: F811
    """Gives an end user's two clients."""
    with contextlib.ExitStack() as stack:

        def make(name):
            key = stepwell.key(tenant=tenant, user=name)
            return sdk_for(key), stack.enter_context(Client(stepwell.address, key))

        yield make


@pytest.fixture
def runs(cli, key, monkeypatch):  # noqa: F811
    monkeypatch.setenv("STEPWELL_API_KEY", key)
    return lambda *words: cli("runs", *words)
