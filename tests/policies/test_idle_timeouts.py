"""LangGraph's `idle_timeout`, in a node that waits for Stepwell. The tests move the node's clock."""

import contextlib
import signal

import pytest

from tests.support.probing import Chat
from tests.support.provider import HttpError
from tests.support.waiting import until

pytestmark = pytest.mark.processes("it suspends services")


def start(chat, wait, agent="timed", activity=None):
    run = chat.submit(agent, {"value": wait})
    if activity:
        until(lambda: run.get().activity == activity)
    return run


def pass_an_hour(chat):
    with (chat.deployment.probe_dir / "hours").open("a") as file:
        file.write(".")


def survive_an_hour(chat):
    pass_an_hour(chat)
    until(lambda: chat.notes("survived"))


@contextlib.contextmanager
def frozen(deployment, service):
    deployment.kill(service, signal=signal.SIGSTOP)
    try:
        yield
    finally:
        deployment.kill(service, signal=signal.SIGCONT)


@pytest.mark.parametrize(
    ("wait", "agent", "ahead", "activity"),
    [
        ("permit", "timed", "permit", "TOOL"),
        ("permit in a task", "timed", "permit", "TOOL"),
        ("permit in a timed subgraph", "timed", "permit", "TOOL"),
        ("model's turn", "timed_in_line", "model", "SLOT"),
        ("model's turn on a thread", "timed_in_line", "model", "SLOT"),
    ],
)
def test_waiting_in_line_is_not_idleness(chat, wait, agent, ahead, activity):
    holder = Chat(chat.deployment)
    holder.hold("slow")
    holder.submit(agent, {"value": ahead}, config={"configurable": {"untimed": True}})
    holder.reach("slow")
    run = start(chat, wait, agent, activity)
    survive_an_hour(chat)
    holder.release("slow")
    chat.finish(run)


@pytest.mark.parametrize(("wait", "agent"), [("child", "timed"), ("summary", "timed_compacting")])
def test_waiting_for_work_that_stepwell_started_is_not_idleness(chat, wait, agent):
    chat.hold("slow")
    run = start(chat, wait, agent)
    chat.reach("slow")
    survive_an_hour(chat)
    chat.release("slow")
    chat.finish(run)


def test_a_back_off_is_not_idleness(chat, provider):
    provider.script = lambda _: HttpError(503)
    run = start(chat, "back-off", "timed_retrying", "RETRY")
    survive_an_hour(chat)
    run.cancel()
    assert run.wait(60).state == "CANCELLED"


def test_waiting_for_the_gateway_is_not_idleness(chat):
    with frozen(chat.deployment, "toolgateway"):
        run = start(chat, "gateway", activity="TOOL")
        survive_an_hour(chat)
    chat.finish(run)


def test_waiting_for_a_subgraphs_commit_is_not_idleness(chat):
    chat.hold("first")
    run = chat.submit("timed", {"value": "commit"}, durability="sync")
    chat.reach("first")
    with frozen(chat.deployment, "state"):
        chat.release("first")
        until(lambda: chat.notes("committing"))
        survive_an_hour(chat)
    chat.finish(run)


@pytest.mark.parametrize("wait", ["own code", "model", "tool", "hosted tool", "tool ahead of another"])
def test_a_node_that_is_idle_still_times_out(chat, wait):
    chat.hold("slow")
    run = start(chat, wait)
    until(lambda: chat.notes("slow") or chat.notes("stalls"))
    pass_an_hour(chat)
    assert run.wait(60).error.type == "NodeTimeoutError"
    chat.release("slow")
