from pathlib import Path

import pytest

from tests.support.probing import deploy


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    config = Path(__file__).parent / "agents/stepwell.toml"
    with deploy(tmp_path_factory.mktemp("probes"), config, auth=True) as running:
        yield running
