import contextlib
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from stepwell._cli import execute
from tests.cli.conftest import Ending
from tests.importing.sources import Source
from tests.support.deployments import InProcessDeployment

CONFIG = Path(__file__).with_name("stepwell.toml")
on_both = pytest.mark.parametrize("source", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(CONFIG, auth=True) as deployment:
        yield deployment


@pytest.fixture
def client(stepwell):
    return stepwell.client


@pytest.fixture(scope="module")
def sdk(stepwell):
    with get_sync_client(url=stepwell.http, api_key=stepwell.api_key) as sdk:
        yield sdk


@pytest.fixture
def source(request, tmp_path):
    """An empty SQLite file, unless the test is marked `on_both`."""
    with contextlib.ExitStack() as stack:
        url = str(tmp_path / "my threads?.sqlite")
        if getattr(request, "param", "") == "postgresql":
            url = stack.enter_context(request.getfixturevalue("postgresql").empty_schema())
        yield Source(url, stack)


@pytest.fixture
def cli(stepwell, capsys, monkeypatch):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", stepwell.api_key)
    return lambda *words: Ending(execute([str(word) for word in words]), *capsys.readouterr())


@pytest.fixture
def bring(cli, source):
    """Imports the source, checks the exit status, and gives the lines of the result."""

    def bring(*options, status=0):
        ending = cli("import", "--from", source.url, *options)
        assert ending.status == status, ending
        return ending.out.splitlines()

    return bring
