"""A node that starts again after a pause gets the replies that it had, and one that is retried gets new ones."""

import httpx
import pytest
from langgraph_sdk import get_sync_client

from tests.console.web_client import words
from tests.replay.drafting import answer, paused, replays, standing, start, tokens
from tests.support.probing import Chat
from tests.support.waiting import until

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")

FORMS = {
    **dict.fromkeys(("invoke", "openai", "ainvoke", "stream", "astream", "events", "heard", "counted", "choices"), 1),
    **dict.fromkeys(("structured", "local_class", "new_ids", "unsaved_graph"), 1),
    **dict.fromkeys(("identical", "batch", "abatch", "threads"), 3),
    **dict.fromkeys(("tool_calls", "responses", "anthropic", "odd_text", "odd_option"), 1),
    "identical_batch": 2,
    "five": 5,
}


@pytest.mark.parametrize(("form", "calls"), FORMS.items())
def test_each_form_of_call_is_paid_for_once_and_gets_an_equal_reply(chat, provider, form, calls):
    before = paused(run := start(chat, form, "ask")).get()
    shown = tokens(run)
    after = answer(chat, run)

    first, second = chat.notes("got")
    assert first == second
    assert len(chat.notes("paid")) + len(provider.requests) == calls
    assert (after.usage, tokens(run)) == (before.usage, shown)
    assert "".join(sorted("".join(standing(run)))) == "".join(sorted(shown))


def test_the_trace_marks_a_replay_and_has_its_reply(chat):
    answer(chat, run := start(chat, "invoke", "ask", stream=False))
    paid, replayed = run.trace().steps

    assert (paid.replayed, replayed.replayed) == (False, True)
    assert (replayed.input[0]["content"], replayed.output) == ("Hi", paid.output)
    assert (replayed.usage.total_tokens, replayed.usage.steps, standing(run)) == (0, 0, ["Hi draft 1."])
    assert [event.data["replayed"] for event in run.events() if event.kind == "STEP"] == [False, True]


def test_the_console_marks_a_replay(chat, deployment):
    answer(chat, run := start(chat, "invoke", "ask"))
    with httpx.Client(base_url=deployment.console, trust_env=False) as console:
        page = console.get(f"/runs/{run.id}")
        paid, replayed = (console.get(f"/runs/{run.id}", params={"step": step.id}) for step in run.trace().steps)

    assert page.text.count('<span class="tag">replayed</span>') == 1
    assert ["its earlier reply was used" in words(one) for one in (paid, replayed)] == [False, True]


def test_replies_last_through_several_pauses(chat):
    paused(run := start(chat, "invoke", "ask", "invoke", "ask")).resume(True)
    answer(chat, run)

    assert replays(run) == [False, True, False, True, True]
    assert tokens(run) == "".join(standing(run)) == "Hi draft 1.Hi draft 2."


@pytest.mark.parametrize("agent", ["drafting", "buffered"])
def test_what_a_person_approved_is_what_the_node_goes_on_with(chat, agent):
    run = paused(start(chat, "invoke", "publish", agent=agent), "APPROVAL")
    run.approve(run.calls()[0].id)

    assert chat.finish(run).output["messages"][-1]["content"] == "Hi draft 1."
    assert (chat.notes("published"), replays(run)) == (["Hi draft 1."], [False, True])


def test_a_budget_that_is_raised_pays_only_for_the_calls_that_are_left(chat):
    chat.client.set_budget("session", chat.id, tokens=1, on_limit="pause")
    run = paused(start(chat, "invoke", "ask", "invoke"), "BUDGET")
    chat.client.set_budget("session", chat.id, tokens=10**6, on_limit="pause")
    until(lambda: run.get().reason == "INTERRUPT")
    chat.client.set_budget("session", chat.id, tokens=1, on_limit="pause")
    run.resume(True)
    paused(run, "BUDGET")
    assert replays(run) == [False, True]

    chat.client.set_budget("session", chat.id, tokens=10**6, on_limit="pause")
    until(lambda: run.get().state == "SUCCEEDED")
    assert replays(run) == [False, True, True, False]


@pytest.mark.parametrize("act", ["subgraph", "delegate"])
def test_a_call_in_a_subgraph_or_in_a_tools_agent_is_replayed(chat, act):
    answer(chat, run := start(chat, act))

    assert chat.notes("got")[0] == chat.notes("got")[1]
    assert replays(run) == [False, True]


def test_calls_in_an_entrypoint_and_its_task_are_replayed(chat):
    answer(chat, run := chat.submit("functional", {}))

    assert chat.notes("got")[:2] == chat.notes("got")[2:]
    assert replays(run) == [False, False, True, True]


@pytest.mark.parametrize("tool", ["summarise", "salvage", "pass_on", "object_to"])
def test_the_text_of_a_model_inside_a_replayed_tool_stands(chat, tool):
    answer(chat, run := start(chat, tool, "ask"))

    assert (replays(run), standing(run)) == ([False], ["Hi draft 1."])


def test_a_tool_that_is_tried_again_after_its_failure_was_replayed_gets_a_new_answer(chat):
    answer(chat, run := start(chat, "object_to", "ask", "object_to"))

    assert (replays(run), standing(run)) == ([False, False], ["Hi draft 2."])


def test_a_replayed_tool_does_not_keep_the_abandoned_text_of_a_subgraph_beside_it(chat):
    answer(chat, run := start(chat, "send", "forgetful_subgraph"))

    assert (tokens(run), standing(run)) == ("Once draft 1.", [])


def test_a_replay_is_what_the_guardrails_let_through(chat):
    done = answer(chat, run := start(chat, "address", "ask", agent="guarded"))

    assert chat.notes("got")[0] == chat.notes("got")[1]
    assert "ann@" not in done.output["messages"][-1]["content"] + tokens(run)
    assert replays(run) == [False, True]


def test_a_hidden_call_stays_hidden(chat):
    answer(chat, run := start(chat, "hidden", "ask"))

    assert (replays(run), tokens(run)) == ([False, True], "")


@pytest.mark.parametrize(("form", "text"), [("changing", "At 2 draft 2."), ("warmer", "Hi draft 2.")])
def test_another_request_gets_a_new_answer_in_place_of_the_old(chat, form, text):
    answer(chat, run := start(chat, form, "ask"))

    assert (replays(run), standing(run)) == ([False, False], [text])


def test_a_model_with_another_setting_is_asked_again(chat, provider):
    answer(chat, start(chat, "narrower", "ask"))

    assert [one["top_p"] for one in provider.requests] == [1, 0.5]


@pytest.mark.parametrize("form", ["fallback", "streamed_fallback", "sdk_fallback"])
def test_a_fallbacks_reply_stands_though_the_first_model_has_recovered(chat, provider, form):
    paused(run := start(chat, form, "ask", "ask")).resume(True)
    answer(chat, run)

    (text,) = standing(run)
    assert [one["content"] for one in chat.notes("got")] == [text] * 3
    assert (len(provider.requests), len(chat.notes("paid"))) == (1, 1)
    assert replays(run) == [False, False, *[True] * 4]
    assert [bool(step.error) for step in run.trace().steps] == [True, False] * 3


def test_a_failed_call_that_led_to_no_reply_is_made_again(chat):
    answer(chat, start(chat, "give_up", "ask"))

    assert chat.notes("got") == ["Down.", '{"word": "draft 2"}']


def test_parallel_tasks_that_ask_the_same_each_keep_their_own_reply(chat):
    run = chat.submit("fan_out", {"messages": []})
    for _ in range(3):
        question = paused(run).get().interrupts[0]
        run.resume(answers={question.id: question.value})

    said = sorted(one["content"] for one in chat.finish(run).output["messages"])
    assert said == [f"Hi draft {number}. Hi draft {number}." for number in (1, 2, 3)]
    assert sorted(standing(run)) == ["Hi draft 1.", "Hi draft 2.", "Hi draft 3."]


@pytest.mark.parametrize("act", ["failing_subgraph", "failing_task"])
def test_a_retry_policy_gets_a_new_answer_for_the_work_inside_its_node(chat, act):
    chat.finish(run := start(chat, act))

    assert chat.notes("got") == ["Hi draft 1.", "Hi draft 2."]
    assert standing(run) == ["Hi draft 2."]


def test_text_that_the_node_does_not_ask_for_again_is_retracted(chat):
    answer(chat, run := start(chat, "once", "ask"))

    assert (tokens(run), standing(run)) == ("Once draft 1.", [])


def test_a_retracted_reply_that_is_asked_for_after_all_is_shown_again_and_only_once(chat):
    paused(run := start(chat, "changing", "invoke", "ask", "ask")).resume(True)
    answer(chat, run)

    assert standing(run) == ["At 3 draft 4.", "Hi draft 2."]


def test_a_retry_policy_gets_a_new_answer_which_is_then_the_one_replayed(chat):
    answer(chat, run := start(chat, "invoke", "stumble", "ask"))

    assert [one["content"] for one in chat.notes("got")] == ["Hi draft 1.", "Hi draft 2.", "Hi draft 2."]
    assert standing(run) == ["Hi draft 2."]


def test_a_retry_policy_gets_a_new_answer_after_a_replay(chat):
    answer(chat, run := start(chat, "invoke", "ask", "stumble"))

    assert (replays(run), standing(run)) == ([False, True, False], ["Hi draft 2."])


def test_a_retry_inside_the_node_takes_the_same_course_again(chat):
    answer(chat, run := start(chat, "insist", "ask"))

    assert [one["content"] for one in chat.notes("got")] == ["Hi draft 2."] * 2
    assert replays(run) == [False, False, True, True]


def test_a_retry_of_the_run_gets_a_new_answer(chat):
    run = start(chat, "invoke", "fail")
    assert run.wait(60).state == "FAILED"
    run.retry()
    chat.finish(run)

    assert (replays(run), standing(run)) == ([False, False], ["Hi draft 2."])


@pytest.mark.parametrize("forks", [False, True])
def test_going_back_gets_a_new_answer(chat, deployment, forks):
    answer(chat, start(chat, "invoke", "ask"))
    before = list(chat.session.history())[1]
    if forks:
        chat = Chat(deployment, chat.session.fork(before.id).id)
    else:
        chat.session.rollback(before.id)
    answer(chat, run := chat.submit("drafting", None))

    assert replays(run) == [False, True]


def test_a_node_that_starts_twice_to_get_its_answer_across_an_edit_pays_once(chat):
    paused(run := start(chat, "invoke", "look_up", "once", "hidden", "ask_plainly"))
    chat.session.update_state({"acts": ["invoke", "ask_plainly"]}, as_node="__start__")
    answer(chat, run)

    assert replays(run)[3:] == [False, True]
    assert standing(run) == ["Hi draft 4."]


@pytest.mark.parametrize("first_mode", ["messages-tuple", "values"])
def test_a_turns_two_streams_show_a_reply_once(deployment, first_mode):
    with get_sync_client(url=deployment.http) as sdk:
        thread = sdk.threads.create()["thread_id"]
        parts = [
            *sdk.runs.stream(thread, "drafting", input={"acts": ["invoke", "ask"]}, stream_mode=first_mode),
            *sdk.runs.stream(thread, "drafting", command={"resume": True}, stream_mode="messages-tuple"),
        ]
        (reply,) = sdk.threads.get_state(thread)["values"]["messages"]

    shown = [part.data[0] for part in parts if part.event == "messages"]
    assert "".join(one["content"] for one in shown) == reply["content"] == "Hi draft 1."
    assert {one["id"] for one in shown} == {reply["id"]}


def test_an_answer_does_not_pass_to_the_new_draft_that_an_edit_brings(chat):
    run = paused(start(chat, "invoke", "ask"))
    chat.session.update_state({"acts": ["invoke", "ask"]}, as_node="__start__")
    run.resume(True)

    assert [one.value for one in paused(run).get().interrupts] == ["Hi draft 2."]
    assert answer(chat, run).output["messages"][-1]["content"] == "Hi draft 2."


def test_an_answer_that_comes_with_an_update_keeps_its_draft(deployment):
    with get_sync_client(url=deployment.http) as sdk:
        thread = sdk.threads.create()["thread_id"]
        sdk.runs.wait(thread, "drafting", input={"acts": ["invoke", "ask"]})
        command = {"resume": True, "update": {"messages": [{"role": "user", "content": "Fine."}]}}
        values = sdk.runs.wait(thread, "drafting", command=command)

    assert [one["content"] for one in values["messages"]] == ["Fine.", "Hi draft 1."]
