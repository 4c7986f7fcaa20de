"""Parents and children whose scheduler is killed."""

import pytest

from tests.children.jobs import outputs, states
from tests.support.probing import Chat
from tests.support.waiting import until

pytestmark = pytest.mark.processes("it kills the scheduler")


@pytest.fixture(scope="module")
def crashed(deployment):
    """One crash serves every case."""
    chats = {name: Chat(deployment) for name in ("right", "bottom", "refund", "a")}
    inputs = {"refund": [{"refund": 7}], "a": [{"gate": "a"}]}
    runs = {}
    for gate, chat in chats.items():
        chat.hold(gate)
        runs[gate] = chat.submit("boss" if gate in inputs else "diamond", inputs.get(gate, {}))
    runs["refund"].wait(60)
    runs["refund"].approve(runs["refund"].calls()[0].id)
    for gate, chat in chats.items():
        chat.reach(gate)
    until(lambda: states(runs["right"]).count(("SUCCEEDED", None)) == 2)
    deployment.restart("scheduler")
    runs["a"].cancel()
    for gate in ("right", "bottom", "refund"):
        chats[gate].release(gate)
    return {gate: (chats[gate], runs[gate]) for gate in chats}


@pytest.mark.parametrize("gate", ["right", "bottom"])
def test_a_crash_repeats_no_finished_child_and_starts_none_twice(crashed, gate):
    chat, parent = crashed[gate]
    run = chat.finish(parent)
    assert (run.attempt, sorted(run.output)) == (2, sorted(run.child_run_ids))
    assert [len(chat.notes(name)) for name in ("top", "left", "right", "bottom") if name != gate] == [1, 1, 1]


def test_a_childs_unknown_outcome_is_settled_on_the_parent(crashed):
    chat, parent = crashed["refund"]
    (id,) = parent.wait(60).unknown_call_ids
    parent.settle(id, result="it went out")
    assert (outputs(chat.finish(parent)), chat.notes("refunds")) == (["it went out"], [7])


def test_a_cancel_reaches_the_children_of_a_parent_whose_scheduler_died(crashed):
    _, parent = crashed["a"]
    assert parent.wait(60).state == "CANCELLED"
    until(lambda: states(parent) == [("CANCELLED", None)])
