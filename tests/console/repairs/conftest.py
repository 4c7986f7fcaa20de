from pathlib import Path

import pytest

from tests.console.repairs.sending import Sender
from tests.support.probing import deploy


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("probes"), Path(__file__).parent / "agents/stepwell.toml", auth=True) as one:
        yield one


@pytest.fixture
def send(page, tenant):
    return Sender(page, tenant)
