from pathlib import Path

import pytest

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
