"""The commands of `stepwell sessions` that create, measure, prune and expire one."""

import json

import pytest

from stepwell._cli import execute
from tests.cli.conftest import Ending
from tests.end_users.conftest import say


@pytest.fixture
def sessions(stepwell, backend, capsys, monkeypatch):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", backend.key)
    return lambda *words: Ending(execute(["sessions", *words]), *capsys.readouterr())


def test_a_session_is_created_listed_measured_and_pruned(sessions):
    supersteps = json.dumps([[{"values": say(text), "as_node": "answer"}] for text in ("One.", "Two.")])

    made = sessions("create", "s", "topic=trips", "--agent", "chat", "--supersteps", supersteps, "--ttl", "2h")

    assert "2:00:00 (delete)" in made.out
    assert sessions("--extract", "last=values.messages[-1].content").out.split()[-1] == '"Two."'
    assert sessions("storage", "s").out.splitlines()[1].split()[:2] == ["checkpoints", "2"]
    assert sessions("prune", "s").out == "Checkpoints dropped from session s: 1.\n"
    assert sessions("storage", "s", "--json").json()["checkpoints"]["count"] == 1
    assert "exists" in sessions("create", "s").error()


def test_a_ttl_is_set_and_removed(sessions):
    assert "no session" in sessions("ttl", "s", "1d").error()
    sessions("create", "s")

    assert sessions("ttl", "s", "1d", "--strategy", "keep_latest", "--json").json()["ttl"]["strategy"] == "KEEP_LATEST"
    assert sessions("ttl", "s", "none", "--json").json()["ttl"] is None
    assert "not a duration" in sessions("ttl", "s", "soon").error()
