import json
import signal
from dataclasses import dataclass

import pytest

from stepwell._cli import execute
from tests.client.talking import CONFIG


@dataclass
class Ending:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def error(self):
        """The one line of a refusal."""
        assert self.status != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture(scope="module")
def stepwell(deployment_class):
    with deployment_class(CONFIG) as deployment:
        yield deployment


@pytest.fixture
def cli(stepwell, capsys, monkeypatch):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)

    def cli(*words):
        return Ending(execute([str(word) for word in words]), *capsys.readouterr())

    return cli


@pytest.fixture
def heeding_sigint():
    """A shell's background job ignores SIGINT, and so would its children."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
