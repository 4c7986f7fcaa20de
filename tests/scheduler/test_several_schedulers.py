"""Two schedulers, which are slow, stopped, drained and killed."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import Client
from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy, say
from tests.support.waiting import until

pytestmark = pytest.mark.slow

LEASE = 2


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    env = {"STEPWELL_SCHEDULER__GRACE": "3s"}
    with deploy(tmp_path_factory.mktemp("probes"), schedulers=2, env=env, using=ForkedDeployment) as running:
        yield running


@pytest.fixture
def chat(pair):
    """A session on the second scheduler, whose client talks to the first."""
    until(lambda: [member.draining for member in pair.client.ring().members] == [False, False], timeout=60)
    second = pair.processes("scheduler")[1]["address"]
    until(lambda: len(Client(second).ring().members) == 2)
    name = next(member.name for member in pair.client.ring().members if member.address == second)
    return next(chat for chat in iter(lambda: Chat(pair), None) if pair.client.ring(chat.id).session_owner == name)


def test_a_session_sticks_to_its_owner_whichever_scheduler_is_called(chat):
    for _ in range(3):
        chat.run("steps", {})
    assert (chat.scheduler_at("one"), len(set(chat.notes("one")))) == (1, 1)


def test_two_messages_at_two_schedulers_run_one_after_the_other(pair, chat):
    clients = [Client(process["address"]) for process in pair.processes("scheduler")]
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda n: clients[n].submit("uncompiled", {"value": n}, session=chat.id).wait(30), (0, 1)))
    first, second = sorted((run.output["log"] for run in runs), key=len)
    assert (sorted(second), second[:1]) == ([0, 1], first)


def test_slow_is_not_dead(pair, chat):
    chat.hold("refund")
    slow = chat.submit("agent", say([["refund", {"order": 1}]], "Done."))
    chat.reach("refund")
    started, blocked = time.monotonic(), Chat(pair)
    assert blocked.run("blocking", {"value": 2 * LEASE}).attempt == 1
    until(lambda: time.monotonic() > started + 3 * LEASE)
    chat.release("refund")
    assert (chat.finish(slow).attempt, len(chat.notes("refunds")), len(blocked.notes("blocks"))) == (1, 1, 1)


def test_a_scheduler_that_was_stopped_past_its_lease_can_do_nothing(pair, chat):
    chat.hold("model0")
    run = chat.submit("agent", say([["refund", {"order": 1}]], "Done."))
    pair.kill("scheduler", chat.scheduler_at("model0"), signal.SIGSTOP)
    try:
        chat.release("model0")
        done = chat.finish(run)
    finally:
        pair.kill("scheduler", 1, signal.SIGCONT)
    until(lambda: [member.runs for member in pair.client.ring().members] == [0, 0])
    assert (done.attempt, len(chat.notes("refunds"))) == (2, 1)
    assert chat.session.state().values == done.output


def test_a_drain_hands_runs_over_with_no_attempt_counted(pair, chat):
    name = pair.client.ring(chat.id).session_owner
    stuck = next(one for one in iter(lambda: Chat(pair), None) if pair.client.ring(one.id).session_owner == name)
    chat.hold("two")
    stuck.hold("midway")
    short, long = chat.submit("steps", {}), stuck.submit("talking", say())
    assert chat.scheduler_at("two") == stuck.scheduler_at("midway") == 1
    pair.kill("scheduler", 1, signal.SIGTERM)
    until(lambda: pair.client.ring(chat.id).session_owner != name)
    chat.release("two")
    assert (chat.finish(short).attempt, len(chat.notes("two")), chat.scheduler_at("three")) == (1, 1, 0)
    assert stuck.scheduler_at("midway", 2) == 0
    stuck.release("midway")
    assert stuck.finish(long).attempt == 1
    assert "RESET" in [event.kind for event in long.events()]


def test_a_cancel_outlives_the_runs_owner(pair, chat):
    chat.hold("two")
    run = chat.submit("steps", {})
    pair.kill("scheduler", chat.scheduler_at("two"))
    run.cancel()
    assert (run.wait(30).state, len(chat.notes("two"))) == ("CANCELLED", 1)
    assert chat.run("uncompiled", {"value": 1}).output["log"] == ["one", 1]
