"""One crash cuts off three writes, and each gets a different verdict."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client.talking import CONFIG, paying
from tests.support.deployments import ForkedDeployment


@pytest.fixture(scope="module")
def stepwell():
    with ForkedDeployment(CONFIG, env={"STEPWELL_SCHEDULER__LEASE": "3s"}) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def crash(stepwell, tmp_path_factory):
    """The runs, and what a watcher and a waiter of the first saw across the crash."""
    gate = tmp_path_factory.mktemp("crash") / "gate"
    runs = [paying(stepwell.client, gate) for _ in range(3)]
    events = runs[0].events()
    first = next(events)
    with ThreadPoolExecutor() as threads:
        waited = threads.submit(runs[0].wait, 60)
        stepwell.kill("scheduler")
        gate.touch()
        return runs, [first, *events], waited.result()


def test_a_watcher_and_a_waiter_ride_out_the_crash(crash):
    _, events, result = crash

    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert events[-1].reason == result.reason == "OUTCOME_UNKNOWN"


@pytest.mark.parametrize(("number", "answer"), list(enumerate(["It was done.", "It was not done.", "paid"])))
def test_each_suggested_verdict_finishes_its_run(cli, crash, number, answer):
    paused = cli("runs", "wait", crash[0][number].id)
    assert paused.status == 3
    assert "may or may not have taken effect" in paused.err
    settled = cli(*shlex.split(re.findall(r" stepwell (runs settle .*)", paused.err)[number]))

    assert settled.status == 0
    assert settled.out.startswith("You said: ")
    assert answer in settled.out
