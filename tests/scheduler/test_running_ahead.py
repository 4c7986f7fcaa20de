"""What a graph waits for, and what it does not, shown by freezing the service that it would wait for."""

import contextlib
import os
import signal
import time

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.deployments import ForkedDeployment
from tests.support.probing import CONFIG, Chat, deploy
from tests.support.waiting import until

LAPS = 100


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("probes"), CONFIG.with_name("ahead.toml"), using=ForkedDeployment) as running:
        yield running


@contextlib.contextmanager
def frozen(deployment, service):
    pid = deployment.kill(service, signal=signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def crash_with(deployment, service):
    """Kill the scheduler, and a frozen service with all that it has yet to read."""
    scheduler = deployment.kill("scheduler")
    deployment.restart(service)
    until(lambda: deployment.processes("scheduler")[0]["pid"] != scheduler, 90)


def held_at(deployment, gate, agent, next_node, **options):
    """Start a run, and wait until it is at a gate with its checkpoint stored."""
    chat = Chat(deployment)
    chat.hold(gate)
    run = chat.submit(agent, {}, **options)
    chat.reach(gate)
    if next_node:
        until(lambda: list(chat.session.history()) and chat.session.state().next_nodes == [next_node])
    return chat, run


def intents(deployment):
    page = httpx.get(deployment.processes("toolgateway")[0]["metrics"], trust_env=False).text
    samples = (one for family in text_string_to_metric_families(page) for one in family.samples)
    return sum(one.value for one in samples if one.name == "stepwell_tool_calls_total")


def states(run):
    return [call.state for call in run.calls()]


def test_a_graph_goes_on_while_state_is_down_but_not_far(deployment):
    ahead = [
        held_at(deployment, "before", "laps", "before"),
        held_at(deployment, "before", "waiting_laps", "before", durability="async"),
    ]
    waiting = [
        held_at(deployment, "before", "waiting_laps", "before"),
        held_at(deployment, "before", "laps", "before", durability="sync"),
    ]
    unbounded = held_at(deployment, "before", "buffered_laps", None)
    with frozen(deployment, "state"):
        for chat, _ in (*waiting, *ahead):
            chat.release("before")
        for chat, _ in ahead:
            chat.reach("laps")
        # In the time that this one takes, the others could have done all their laps too.
        unbounded[0].release("before")
        unbounded[0].reach("laps", LAPS)
        assert [len(chat.notes("laps")) <= 32 for chat, _ in ahead] == [True, True]
        assert [chat.notes("laps") for chat, _ in waiting] == [[], []]
    for chat, run in (*ahead, *waiting):
        assert chat.finish(run).output == {"value": LAPS}
        assert len(list(chat.session.history())) == LAPS + 3


def test_a_model_call_after_a_slow_superstep_heeds_a_budget_that_was_set_meanwhile(deployment):
    chat, run = held_at(deployment, "before", "thinking", "before")
    # The time is the input here: the superstep lasts long enough to count as slow on a busy scheduler too.
    time.sleep(0.5)
    deployment.client.set_budget("run", run.id, tokens=1)
    with frozen(deployment, "state"):
        chat.release("before")
        chat.reach("thinking")
    assert (run.wait(60).reason, chat.notes("model")) == ("BUDGET", [])


@pytest.mark.slow
def test_a_write_waits_for_its_checkpoint_and_its_intent_is_void_without_that(deployment):
    (chat, run), earlier = held_at(deployment, "before", "paying", "before"), intents(deployment)
    with frozen(deployment, "state"):
        chat.release("before")
        until(lambda: intents(deployment) > earlier)
        crash_with(deployment, "state")
    assert chat.finish(run).output == {"value": 5}
    assert (len(chat.notes("before")), len(chat.notes("pay")), states(run)) == (2, 1, ["SUSPENDED", "FINISHED"])


@pytest.mark.slow
def test_no_checkpoint_is_stored_beyond_a_result_that_the_journal_lacks(deployment):
    chat, run = held_at(deployment, "pay", "paying", "work")
    quoted, other = held_at(deployment, "pay", "paying_the_quote", "work")
    with frozen(deployment, "toolgateway"):
        chat.release("pay")
        chat.reach("after")
        # A commit that had left by then would have landed by the end of this.
        Chat(deployment).run("laps", {})
        crash_with(deployment, "toolgateway")
    for one in (run, other):
        paused = one.wait(60)
        assert (paused.reason, len(paused.unknown_call_ids)) == ("OUTCOME_UNKNOWN", 1)
    assert (len(chat.notes("pay")), len(quoted.notes("quotes"))) == (1, 1)


def test_a_cancel_does_not_wait_for_the_gateway(deployment):
    chat, run = held_at(deployment, "pay", "paying", "work")
    chat.hold("after")
    with frozen(deployment, "toolgateway"):
        chat.release("pay")
        chat.reach("after")
        run.cancel()
        assert run.wait(30).state == "CANCELLED"
    until(lambda: states(run) == ["FINISHED"])


def test_a_sync_tools_timeout_leaves_out_the_wait_for_the_journal(deployment):
    chat, run = held_at(deployment, "pay", "paying_in_time", None)
    with frozen(deployment, "toolgateway"):
        chat.release("pay")
        # The time is the input here: the outage outlasts the timeout.
        time.sleep(3.2)
    assert (chat.finish(run).output, states(run)) == ({"value": 5}, ["FINISHED"])


def test_a_result_is_journalled_if_its_caller_leaves_while_the_tools_text_is_being_stored(deployment):
    chat, run = held_at(deployment, "file", "giving_up", None)
    with frozen(deployment, "state"):
        chat.release("file")
        chat.reach("cancelled")
    chat.finish(run)
    assert chat.notes("cancelled")[0]
    until(lambda: states(run) == ["FINISHED"])


def test_a_sync_call_can_wait_for_a_commit_that_was_to_leave_with_a_batch(chat):
    assert chat.run("blocking_a_batch", {}).output == {"value": 1}


def test_a_read_needs_no_gateway(deployment):
    with frozen(deployment, "toolgateway"):
        assert Chat(deployment).run("quoting", {}).output == {"value": 1}


def test_a_read_is_replayed_when_its_node_starts_again(chat):
    run = chat.submit("asking", {})
    assert run.wait(60).interrupts[0].value == "Is 1 too much?"
    run.resume("no")
    assert (chat.finish(run).output, states(run)) == ({"value": 1}, ["FINISHED"])


@pytest.mark.slow
def test_a_read_is_journalled_before_a_write_that_it_has_chosen_in_another_task(deployment):
    chat, run = held_at(deployment, "before", "choosing", "choosing")
    chat.release("before")
    assert run.wait(90).reason == "OUTCOME_UNKNOWN"
    assert (len(chat.notes("quotes")), len(chat.notes("payments"))) == (1, 1)


@pytest.mark.slow
def test_no_question_is_asked_about_a_read_that_the_journal_lacks(deployment):
    chat, run = held_at(deployment, "before", "asking", "before")
    with frozen(deployment, "toolgateway"):
        chat.release("before")
        chat.reach("quotes")
        # The time is the input here: the length of the outage.
        time.sleep(2)
        crash_with(deployment, "toolgateway")
    question = run.wait(60).interrupts[0].value
    run.resume("no")
    assert question == f"Is {chat.finish(run).output['value']} too much?"
