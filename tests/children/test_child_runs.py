"""Runs that start other runs."""

import json

import pytest
from typer.testing import CliRunner

from stepwell import errors
from stepwell._cli import app
from stepwell.agents import run_agent
from tests.children.jobs import asking, outputs, states
from tests.support.probing import results
from tests.support.waiting import until


def test_children_run_in_parallel_in_sessions_of_their_own_and_inherit_from_the_parent(chat):
    chat.hold("a")
    jobs = [{"gate": "a"}, {"gate": "a"}, {"whoami": 1}]
    parent = chat.submit("boss", jobs, user="ann", priority=-3, secrets={"token": "opensesame"})
    chat.reach("a", times=2)
    until(lambda: parent.get().activity == "CHILD")
    chat.release("a")
    assert outputs(chat.finish(parent)) == [*jobs[:2], "emasesnepo"]
    children = parent.children()
    assert {(child.parent_run_id, child.user, child.priority) for child in children} == {(parent.id, "ann", -3)}
    assert len({chat.id, *(child.session for child in children)}) == 4
    assert [step.name for child in parent.trace().children for step in child.steps] == ["whoami"]


@pytest.mark.slow
def test_a_hundred_parents_on_four_slots_and_room_for_eight_runs_all_end(deployment):
    kinds = [("boss", [[{"think": 1}]]), ("sync_boss", {"think": 1}), *2 * [("chat", asking({"think": 1}))]]
    parents = [deployment.client.submit(*kind) for kind in 25 * kinds]
    runs = [parent.wait(60) for parent in parents]
    assert {(run.state, len(run.child_run_ids)) for run in runs} == {("SUCCEEDED", 1)}
    assert all("think" in json.dumps(results(run) if run.agent == "chat" else run.output) for run in runs)


def test_a_child_that_fails_or_is_cancelled_is_reported(chat):
    chat.hold("broken", "a")
    parent = chat.submit("boss", [{}, {"gate": "a"}])
    chat.client.run(until(lambda: chat.notes("a") and _running_child(parent))).cancel()
    errors = [result["error"] for result in chat.finish(parent).output]
    assert errors == ["ValueError: out of order", "the run was cancelled"]


def _running_child(parent):
    children = parent.children()
    return "FAILED" in [one.state for one in children] and next(one.id for one in children if one.state != "FAILED")


@pytest.mark.parametrize(
    ("jobs", "complaint"),
    [([{}] * 4, "raise agents.strict.max_children"), ([{"agent": "nobody"}], "no agent 'nobody'")],
)
def test_a_child_that_cannot_start_raises_in_the_parent(chat, jobs, complaint):
    assert complaint in chat.submit("strict", jobs).wait(60).error.message


def test_the_roots_depth_holds_for_all_below_it(chat):
    assert "raise agents.strict.max_depth" in outputs(chat.run("strict", [[[{}]]]))[0][0]["error"]


def test_outside_a_run_there_is_a_clear_error():
    with pytest.raises(RuntimeError, match="stepwell dev"):
        run_agent("worker", {})


def test_a_family_shares_the_roots_step_limit(chat):
    run = chat.run("strict", [{"think": 4}] * 3)
    assert sum(child.usage.steps for child in chat.client.run(run.id).children()) == 5
    assert sum("agents.strict.max_steps" in (result["error"] or "") for result in run.output) >= 2


@pytest.mark.parametrize("scope", ["run", "session"])
def test_a_family_shares_the_roots_budget_and_goes_on_when_it_is_raised(chat, scope):
    chat.hold("a")
    parent = chat.submit("boss", [{"gate": "a", "think": 2}] * 3)
    chat.reach("a", times=3)
    parent.pause()
    assert parent.wait(60).reason == "REQUESTED"
    id = parent.id if scope == "run" else chat.id
    chat.client.set_budget(scope, id, tokens=4500, on_limit="pause")
    parent.resume()
    chat.release("a")
    assert parent.wait(60).reason == "BUDGET"
    assert chat.client.budget(scope, id).spent_tokens == 4000
    chat.client.set_budget(scope, id, tokens=6500)
    chat.finish(parent)
    assert chat.client.budget(scope, id).spent_tokens == 6000


def test_a_family_shares_one_default_token_limit(chat):
    parent = chat.run("boss", [{"think": 1}] * 2)
    budgets = [chat.client.budget("run", id) for id in (parent.id, *parent.child_run_ids)]
    assert {(budget.tokens, budget.spent_tokens) for budget in budgets} == {(50_000_000, 2000)}


def test_calls_that_pass_a_warning_level_only_together_give_the_warning(chat):
    chat.client.set_budget("session", chat.id, tokens=2400)
    chat.hold("reply")
    parent = chat.submit("boss", [{"think": 1}] * 2)
    chat.reach("reply", times=2)
    chat.release("reply")
    events = [event for id in chat.finish(parent).child_run_ids for event in chat.client.run(id).events()]
    warnings = {event.data["message"] for event in events if event.kind == "NOTICE"}
    assert warnings == {f"session '{chat.id}' has spent 2,000 of 2,400 tokens"}


def test_a_grandchilds_approval_shows_on_the_root_which_goes_on_by_itself(chat):
    parent = chat.submit("boss", [[{"refund": 7}], {}])
    paused = parent.wait(60)
    assert (paused.state, paused.reason, len(paused.paused_child_ids)) == ("PAUSED", "APPROVAL", 1)
    (call,) = parent.calls()
    shown = CliRunner().invoke(app, ["runs", "show", parent.id], env={"STEPWELL_ADDRESS": chat.deployment.address})
    assert all(text in shown.output for text in (*paused.child_run_ids, f"approve {call.run_id} {call.id}"))
    parent.approve(call.id)
    assert outputs(chat.finish(parent))[0][0]["output"] == "refunded 7"
    assert (chat.notes("refunds"), len(parent.children())) == ([7], 2)


def test_childrens_questions_are_answered_on_the_parent(chat):
    parent = chat.submit("boss", [{"ask": ["who", "why"]}, [{"ask": ["when"]}]])
    parent.resume(answers={one.id: one.value.upper() for one in parent.wait(60).interrupts})
    assert [one.value for one in parent.wait(60).interrupts] == ["why"]
    parent.resume("WHY")
    first, second = outputs(chat.finish(parent))
    assert (first, second[0]["output"]) == (["WHO", "WHY"], ["WHEN"])


def test_after_a_cancel_the_model_is_not_told_that_a_childs_work_never_ran(chat):
    parent = chat.submit("chat", asking({"refund": 7}))
    assert parent.wait(60).reason == "APPROVAL"
    parent.cancel()
    assert states(parent) == [("CANCELLED", None)]
    (told,) = results(chat.run("chat", {"messages": [("user", "hello")]}))
    assert told.startswith("Stopped midway")


def test_a_timeout_fails_the_children_and_a_retry_continues_the_same_ones(chat):
    chat.hold("a")
    parent = chat.submit("boss", [{"gate": "a"}], timeout=1)
    assert parent.wait(60).reason == "TIMEOUT"
    until(lambda: states(parent) == [("FAILED", "PARENT_FAILED")])
    chat.release("a")
    parent.retry()
    assert outputs(chat.finish(parent)) == [{"gate": "a"}]
    assert states(parent) == [("SUCCEEDED", None)]


def test_deleting_a_session_deletes_those_of_its_children(chat):
    chat.hold("a")
    parent = chat.submit("boss", [[{"gate": "a"}]])
    chat.reach("a")
    (child,) = parent.children()
    family = {chat.id, child.session, chat.client.run(child.id).children()[0].session}
    chat.session.delete()
    until(lambda: family.isdisjoint(session.id for session in chat.client.sessions()))


def test_going_back_past_a_childs_write_must_be_acknowledged(chat):
    chat.run("chat", asking({"jot": 1}))
    last, after, before, *_ = (one.id for one in chat.session.history())

    assert chat.session.state(last).later_writes == chat.session.state(after).later_writes == []
    with pytest.raises(errors.WritesNotAcknowledged, match="jot"):
        chat.session.rollback(before)


def test_a_child_asks_before_it_repeats_a_write_that_a_rollback_has_undone(chat):
    chat.hold("a")
    chat.submit("boss", [{"jot": 1}, {"gate": "a"}])
    until(lambda: chat.notes("jottings"))
    again = chat.submit("boss", [{"jot": 1}], if_busy="rollback")

    assert (again.wait(30).reason, len(chat.notes("jottings"))) == ("APPROVAL", 1)
    again.cancel()


@pytest.mark.parametrize(
    ("verdict", "output", "error", "children"),
    [
        ({"run_again": True}, "note 2", None, 2),
        ({"result": '{"note": 1}'}, {"note": 1}, None, 1),
        ({"error": "not again"}, None, "not again", 1),
    ],
)
def test_a_task_that_runs_again_and_asks_for_another_child_is_held(chat, verdict, output, error, children):
    parent = chat.submit("fickle", {})
    assert parent.wait(60).reason == "INTERRUPT"
    parent.resume("yes")
    paused = parent.wait(60)
    assert (paused.reason, len(parent.children()), len(chat.notes("jottings"))) == ("OUTCOME_UNKNOWN", 1, 1)
    (held,) = (call for call in parent.calls() if call.state == "HELD")
    assert (paused.unknown_call_ids, held.arguments["input"]) == ([held.id], {"jot": 2})
    # The verdict holds although the task words the job a third way.
    parent.settle(held.id, **verdict)
    result = chat.finish(parent).output
    assert (result["output"], result["error"], len(parent.children())) == (output, error, children)


def test_a_chain_that_is_retried_and_asks_for_another_child_is_held(chat):
    parent = chat.submit("fickle_chain", {})
    assert (parent.wait(60).reason, len(chat.notes("jottings"))) == ("OUTCOME_UNKNOWN", 1)


@pytest.mark.parametrize(("agent", "writes"), [("hasty", 1), ("keyed", 2)])
def test_a_new_child_beside_the_earlier_one_or_with_a_key_is_not_held(chat, agent, writes):
    parent = chat.submit(agent, {})
    parent.wait(60)
    parent.resume("yes")
    chat.finish(parent)
    assert (len(parent.children()), len(chat.notes("jottings"))) == (2, writes)
