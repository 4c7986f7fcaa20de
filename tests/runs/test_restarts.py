"""What holds while the only scheduler is replaced."""

import socket
import uuid

import pytest

from tests.runs.jobs import job
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.processes("a scheduler is killed")]


def test_a_run_that_is_stored_at_its_exit_repeats_no_write_and_is_waited_for(
    stepwell, grpc, key, cli, monkeypatch, gate, outbox
):
    monkeypatch.setenv("STEPWELL_API_KEY", key)
    run = grpc.submit("clerk", job(mail=outbox, gate=gate), durability="exit")
    until(lambda: [call.state for call in run.calls()] == ["FINISHED"])

    stepwell.kill("scheduler")
    gate.touch()
    ended = cli("runs", "wait", run.id, "--json")

    assert (ended.json()["attempt"], ended.json()["output"]["log"]) == (2, ["mailed", "done"])
    assert outbox.read_text() == "sent\n"


def test_a_wait_with_no_scheduler_says_that_it_tries_again(cli, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("STEPWELL_ADDRESS", "{}:{}".format(*closed.getsockname()))

        ended = cli("runs", "wait", uuid.uuid4(), "--timeout", "2s")

    assert (ended.status != 0, "trying again for up to 2 s" in ended.err) == (True, True)
