"""Cancel, pause, deadlines, delays, retries, and messages to a busy session."""

import pytest

from stepwell import errors
from tests.support.probing import results, say
from tests.support.waiting import until


def test_a_cancelled_run_keeps_its_partial_output(chat):
    chat.hold("two")
    run = chat.submit("steps", {})
    chat.reach("two")
    run.cancel()
    ended = run.wait(30)
    assert (ended.state, ended.output["log"], chat.notes("three")) == ("CANCELLED", ["one"], [])


def test_a_node_that_blocks_its_thread_does_not_hold_up_a_cancel(chat):
    chat.hold("one")
    run = chat.submit("steps", {})
    chat.reach("one")
    run.cancel()
    assert run.wait(30).state == "CANCELLED"
    chat.release("one")
    assert chat.run("steps", {}).output["log"] == ["one", "two", "three"]


@pytest.mark.parametrize("stop", ["cancel", "timeout", "interrupt"])
def test_the_next_message_works_after_a_stop_among_tool_calls(chat, openai, stop):
    chat.hold("refund", "look_up")
    calls = [["upsert", {}], ["refund", {"order": 1}], ["look_up", {"order": 1}]]
    run = chat.submit("openai", say(calls, "Done."), timeout=4 if stop == "timeout" else None)
    until(lambda: chat.notes("refund") and chat.notes("look_up") and chat.notes("upserts"))
    if stop == "cancel":
        run.cancel()
    after = chat.run("openai", say("Hello."), if_busy="interrupt" if stop == "interrupt" else "enqueue")
    assert [text.split(":")[0] for text in results(after)] == ["stored", "Outcome unknown", "Not run"]
    assert (run.get().state, run.get().reason) == (("FAILED", "TIMEOUT") if stop == "timeout" else ("CANCELLED", None))
    assert not openai.refusals


def test_a_late_end_of_a_cancelled_write_is_recorded(chat):
    chat.hold("email")
    run = chat.submit("agent", say([["email", {"to": "ann"}]], "Done."))
    chat.reach("email")
    run.cancel()
    run.wait(30)
    assert [call.state for call in run.calls()] == ["UNKNOWN"]
    chat.release("email")
    until(lambda: run.calls()[0].state == "FINISHED")
    assert results(chat.run("agent", say("Hello."))) == ["sent to ann"]


def test_the_next_message_works_after_a_tool_raised(chat):
    assert chat.submit("openai", say([["charge", {"fail_times": 1}]])).wait().state == "FAILED"
    assert results(chat.run("openai", say("Hello."))) == ["Error: Declined: declined with 51"]


def test_a_pause_takes_effect_at_the_next_checkpoint(chat):
    chat.hold("two")
    run = chat.submit("steps", {})
    chat.reach("two")
    run.pause()
    chat.release("two")
    paused = run.wait(30)
    assert (paused.state, paused.reason, paused.output["log"]) == ("PAUSED", "REQUESTED", ["one", "two"])
    run.resume()
    assert (chat.finish(run).output["log"], len(chat.notes("two"))) == (["one", "two", "three"], 1)
    with pytest.raises(errors.WrongRunState):
        run.pause()


def test_a_delayed_run_lets_a_later_one_go_first(chat):
    chat.hold("two")
    delayed = chat.submit("uncompiled", {"value": "delayed"}, delay=2)
    at_once = chat.submit("steps", {})
    chat.release("two")
    assert chat.finish(delayed).output["log"] == [*chat.finish(at_once).output["log"], "delayed"]
    assert delayed.get().update_time >= delayed.get().start_time > delayed.get().create_time


def test_a_retry_runs_the_failed_step_alone(chat):
    chat.hold("broken")
    run = chat.submit("steps", {})
    assert run.wait().error.message == "the database is down"
    chat.release("broken")
    run.retry()
    done = chat.finish(run)
    assert (done.output["log"], done.segment, done.error) == (["one", "two", "three"], 2, None)
    assert len(chat.notes("one")) == 1


def test_a_retry_repeats_a_failed_call_and_not_its_finished_neighbour(chat):
    run = chat.submit("one_node", say([["email", {"to": "ann"}], ["charge", {"fail_times": 1}]], "Done."))
    assert run.wait().state == "FAILED"
    run.retry()
    assert (results(chat.finish(run)), chat.notes("emails")) == (["sent to ann", "charged"], ["ann"])


def test_a_run_cannot_be_retried_once_its_session_has_moved_on(chat):
    failed = chat.submit("exits", {})
    chat.run("uncompiled", {})
    with pytest.raises(errors.WrongRunState):
        failed.retry()


def test_a_busy_session_can_reject_a_message(chat):
    chat.submit("nested", {})
    with pytest.raises(errors.SessionBusy):
        chat.submit("uncompiled", {}, if_busy="reject")


@pytest.mark.parametrize(("if_busy", "log"), [("interrupt", [0, "one", 9]), ("rollback", [0, 9])])
def test_a_message_can_replace_the_active_run(chat, if_busy, log):
    chat.run("uncompiled", {"value": 0})
    chat.hold("two")
    active = chat.submit("steps", {})
    chat.reach("two")
    assert chat.run("uncompiled", {"value": 9}, if_busy=if_busy).output["log"] == log
    assert (active.get().state, chat.session.state().values["log"]) == ("CANCELLED", log)


def test_progress_shows_the_activity_the_steps_and_the_tokens(chat):
    chat.hold("look_up", "model1")
    run = chat.submit("agent", say([["look_up", {"order": order}] for order in range(3)], "Done."))
    going = until(lambda: (now := run.get()).activity == "TOOL" and now)
    assert (going.state, going.usage.steps, going.usage.total_tokens > 0) == ("RUNNING", 1, True)
    chat.reach("look_up", 3)
    chat.release("look_up")
    until(lambda: (now := run.get()).activity is None and now.usage.steps == 4)
    chat.release("model1")


def test_a_buffered_run_commits_before_a_write_and_at_its_end_alone(chat):
    chat.hold("look_up", "refund")
    run = chat.submit("buffered", say([["look_up", {"order": 1}]], [["refund", {"order": 1}]], "Done."))
    chat.reach("look_up")
    assert list(chat.session.history()) == []
    chat.release("look_up")
    chat.reach("refund")
    assert chat.session.state().next_nodes == ["tools"]
    chat.release("refund")
    assert chat.finish(run).output == chat.session.state().values
