"""What the journal does for a run that no crash touches."""

import pytest

from stepwell.tools import ToolError
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.storage.values import pack
from tests.support.probing import results, say

EMAIL, CONFIRM = ["email", {"to": "ann"}], ["confirm", {"question": "sure?"}]


@pytest.mark.parametrize("agent", ["agent", "one_node"])
def test_an_email_beside_an_interrupt_is_sent_once(chat, agent):
    chat.hold("email")
    run = chat.submit(agent, say([EMAIL, CONFIRM], "Done."))
    chat.reach("email")
    chat.release("email")
    assert run.wait().reason == "INTERRUPT"
    run.resume(True)
    assert results(chat.finish(run)) == ["sent to ann", "answer: true"]
    assert chat.notes("emails") == ["ann"]


def test_an_interrupt_under_retry_middleware_pauses_and_is_not_retried(chat):
    run = chat.submit("retrying", say([CONFIRM], "Done."))
    assert (run.wait().reason, len(chat.notes("confirms"))) == ("INTERRUPT", 1)
    assert [step.error for step in run.trace().steps] == [None, None]


@pytest.mark.parametrize("id", ["same", ""])
def test_calls_that_share_an_id_all_run(chat, id):
    calls = [["refund", {"order": order}, id] for order in (1, 1, 2)]
    run = chat.submit("one_node", say(calls, calls[:1], "Done."))
    chat.finish(run)
    assert sorted(one["order"] for one in chat.notes("refunds")) == [1, 1, 1, 2]
    assert sorted(one["key"] for one in chat.notes("refunds")) == sorted(call.id for call in run.calls())


def test_a_replay_keeps_a_command_and_what_a_tool_wrote_to_channels(chat):
    run = chat.submit("one_node", say([["hand_over", {}], ["scribble", {}], CONFIRM], "Done."))
    run.wait()
    run.resume(1)
    done = chat.finish(run)
    assert (sorted(results(done)), done.output["notes"]) == (["answer: 1", "done", "handed over"], "scribbled")
    assert (len(chat.notes("hand_overs")), len(chat.notes("scribbles"))) == (1, 1)


def test_a_replayed_tool_does_not_shift_its_nodes_answers(chat):
    run = chat.submit("asks_twice", {})
    for answer in ("a", "b"):
        run.wait()
        run.resume(answer)
    assert chat.finish(run).output["notes"] == 'answer: "a", then b'
    assert len(chat.notes("confirms")) == 2


def test_a_nodes_retry_repeats_only_the_failed_call_and_keeps_its_key(chat):
    assert chat.run("retried", {}).output["notes"] == "charged"
    assert chat.notes("emails") == ["ann"]
    assert chat.notes("charges") == chat.notes("charges")[:1] * 3


def test_retry_middleware_keeps_the_idempotency_key(chat):
    assert results(chat.run("retrying", say([["charge", {"fail_times": 1}]], "Done."))) == ["charged"]
    assert chat.notes("charges") == chat.notes("charges")[:1] * 2


def test_bad_arguments_go_back_to_the_model_and_reach_no_journal(chat):
    run = chat.submit("agent", say([["refund", {"order": "seven"}]], "Sorry."))
    assert "integer" in results(chat.finish(run))[0]
    assert [call.state for call in run.calls()] == []


def test_tools_that_call_models_do_not_deadlock_on_the_sessions_slots(chat):
    chat.hold("summarise")
    run = chat.submit("agent", say([["summarise", {"text": text}] for text in "abc"], "Done."))
    chat.reach("summarise", 2)
    chat.release("summarise")
    assert results(chat.finish(run)) == [f"summary of {text}" for text in "abc"]


def test_the_trace_shows_each_steps_input_output_and_error(chat):
    run = chat.submit("agent", say([["look_up", {"order": 7}]], [["charge", {"fail_times": 1}]]))
    assert run.wait().error.type == "Declined"
    first, look_up, second, charge = run.trace().steps
    assert (look_up.input, look_up.output["content"]) == ({"order": 7}, "order 7 is shipped")
    assert [message["type"] for message in second.input] == ["human", "ai", "tool"]
    assert (charge.output, charge.error.message) == (None, "declined with 51")
    assert first.usage.total_tokens + second.usage.total_tokens == run.get().usage.total_tokens > 0


def test_a_denial_that_format_1_stored_is_still_a_tool_error():
    stored = pack(["stepwell_scheduler.calls.call", "Told", "Denied.", ["Denied."], {}])

    with pytest.raises(ToolError, match="Denied"):
        outcomes.restore(CallOutcome(exception=stored), None)
