"""Subgraphs, blocking calls and fan-outs behave as they do in plain LangGraph."""

import pytest

from stepwell import errors
from tests.support.probing import Chat, say
from tests.support.waiting import until

STEPS = ["one", "two", "three"]


def test_a_pause_lets_a_write_finish_its_subgraph(chat):
    chat.hold("two")
    run = chat.submit("errands", {})
    chat.reach("two")
    run.pause()
    chat.release("two")
    assert (chat.finish(run).output["value"], len(chat.notes("errands"))) == (str(STEPS), 1)


def test_a_pause_stops_a_subgraph_with_no_exception_for_its_caller_to_swallow(chat):
    chat.hold("two")
    run = chat.submit("forgiving", {})
    chat.reach("two")
    run.pause()
    chat.release("two")
    assert (run.wait(30).reason, chat.notes("three")) == ("REQUESTED", [])
    run.resume()
    assert (chat.finish(run).output["value"], len(chat.notes("two"))) == (STEPS, 1)


@pytest.mark.parametrize(("agent", "entries"), [("blocked", 4), ("reading", 6), ("zipped", 3)])
def test_calls_that_wait_for_each_other_do_not_deadlock_on_slots(chat, agent, entries):
    assert len(chat.run(agent, {}).output["log"]) == entries


@pytest.mark.parametrize(("node", "width"), [("models", 40), ("sync_models", 40), ("tools", 3), ("sync_tools", 40)])
def test_an_idle_scheduler_runs_all_of_a_fan_outs_calls_at_once(chat, node, width):
    assert len(chat.run("wide", {"value": [node, width]}).output["log"]) == width


def test_a_failing_node_does_not_cut_its_neighbours_write_off(chat):
    chat.hold("refund", "fail")
    run = chat.submit("neighbours", {})
    chat.reach("refund")
    chat.release("fail")
    until(lambda: chat.notes("failures"))
    chat.release("refund")
    assert (run.wait(30).error.message, [call.state for call in run.calls()]) == ("once", ["FINISHED"])
    run.retry()
    assert (chat.finish(run).output["log"], len(chat.notes("refunds"))) == (["refunded 1"], 1)


def test_a_fan_out_does_all_the_steps_within_its_limit(chat):
    run = chat.submit("fan_out", {})
    assert (run.wait(30).reason, run.get().usage.steps) == ("MAX_STEPS", 10)
    run.retry()
    assert len(chat.finish(run).output["log"]) == 12


def test_a_nodes_retry_tells_watchers_to_drop_its_first_reply(chat):
    events = list(chat.submit("stuttering", {}).events())
    (dropped,) = [event.data["step_ids"] for event in events if event.kind == "RESET"]
    assert "".join(event.text for event in events if event.step_id not in dropped) == "a b c"


def test_a_subgraph_with_its_own_memory_takes_the_next_message(chat, openai):
    chat.submit("remembering", say([["confirm", {"question": "sure?"}]], "Done.")).wait()
    chat.run("remembering", say("Hello."), if_busy="interrupt")
    assert chat.run("remembering", say("Again.")).output["messages"][-1]["content"] == "Again."
    assert not openai.refusals


def test_an_ill_typed_input_fails_its_run_alone(chat):
    chat.run("typed", {"count": 1})
    assert chat.submit("typed", {"count": "many"}).wait().error.type == "ValidationError"
    assert chat.session.state().values == {"count": 2}
    assert chat.run("typed", {"count": 5}).output == {"count": 6}


def test_an_answer_survives_an_edit_of_its_paused_run(chat):
    chat.run("uncompiled", {"value": 0})
    run = chat.submit("interview", {})
    run.wait()
    chat.session.update_state({"log": ["edited"]}, as_node="__start__")
    run.resume("a")
    assert [one.value for one in run.wait().interrupts] == ["second?"]
    run.resume("b")
    assert chat.finish(run).output == {"value": ["a", "b"], "log": [0, "edited"]}


def test_a_null_input_continues_a_rollback_and_not_another_runs_work(chat):
    chat.hold("broken")
    failed = chat.submit("steps", {})
    failed.wait()
    chat.release("broken")
    with pytest.raises(errors.InvalidArgument, match="retry the run"):
        chat.submit("steps", None)
    chat.session.rollback(next(chat.session.history()).id)
    assert chat.run("steps", None).output["log"] == STEPS


def test_a_value_that_json_cannot_hold_spoils_nothing_around_it(chat):
    value = chat.run("odd_values", {}).output["value"]
    assert (value["fine"], list(value["pairs"].values())) == (1, ["x"])


@pytest.mark.slow
def test_a_thousand_model_calls_can_wait_at_once(deployment):
    chat = Chat(deployment)
    runs = [deployment.client.submit("crowd", {"value": 1000}) for _ in range(1000)]
    assert {chat.finish(run).state for run in runs} == {"SUCCEEDED"}
