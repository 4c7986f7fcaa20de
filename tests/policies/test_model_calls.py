"""Retries, timeouts, fallbacks and corrections."""

import threading

import pytest

from tests.support.probing import Chat, results, say
from tests.support.provider import HttpError, Reply
from tests.support.waiting import until

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
CUT_OFF = Reply(tool_calls=[{"name": "look_up", "raw": '{"order": 12'}], finish="length")
MALFORMED = {"name": "look_up", "raw": "order seven"}


@pytest.mark.parametrize("agent", ["openai", "streaming"])
def test_a_transient_error_is_retried_and_is_one_step(chat, replies, agent):
    replies(HttpError(429), HttpError(503), "Hi.")
    run = chat.submit(agent, HELLO)
    assert (chat.finish(run).output["messages"][-1]["content"], run.get().usage.steps) == ("Hi.", 1)
    assert [step.error is None for step in run.trace().steps] == [False, False, True]
    assert [event.data["source"] for event in run.events() if event.kind == "NOTICE"] == ["retry"] * 2


@pytest.mark.parametrize(("status", "requests"), [(500, 3), (400, 1), (401, 1)])
def test_retries_are_not_multiplied_and_are_for_transient_errors_alone(chat, replies, status, requests):
    sent = replies(HttpError(status))
    assert (chat.submit("openai", HELLO).wait(30).state, len(sent)) == ("FAILED", requests)


def test_a_fallback_model_answers_when_the_first_is_down(chat, replies):
    replies(HttpError(503))
    run = chat.submit("with_spare", HELLO)
    assert "".join(event.text for event in run.events()) == "From the spare."
    assert [step.name for step in run.trace().steps] == ["any", "spare"]


@pytest.mark.parametrize("agent", ["hanging", "hanging_sync"])
def test_a_model_call_times_out(chat, agent):
    run = chat.submit(agent, {})
    assert "models.timeout" in run.wait(30).error.message
    assert [step.error.type for step in run.trace().steps] == ["TimeoutError"] * 2


def test_an_agents_model_calls_can_be_limited(deployment, provider):
    answer = threading.Event()
    provider.requests.clear()
    provider.script = lambda _: answer.wait(60) and "Hi."
    runs = [Chat(deployment).submit("single_file", HELLO) for _ in range(2)]
    until(lambda: provider.requests and {run.get().activity for run in runs} == {"MODEL", "SLOT"})
    assert len(provider.requests) == 1
    answer.set()
    assert {run.wait(30).state for run in runs} == {"SUCCEEDED"}


def test_an_agent_can_have_a_time_limit(chat):
    chat.hold("look_up")
    assert chat.submit("impatient", say([["look_up", {"order": 1}]])).wait(30).reason == "TIMEOUT"


@pytest.mark.parametrize("agent", ["openai", "streaming"])
@pytest.mark.parametrize(("broken", "told"), [(CUT_OFF, "cut off"), (MALFORMED, "not a JSON object")])
def test_a_broken_call_never_runs_and_the_model_is_told(chat, replies, agent, broken, told):
    sent = replies(broken, "Sorry.")
    reply = chat.run(agent, HELLO).output["messages"][-1]
    assert (reply["content"], reply["tool_calls"], reply["invalid_tool_calls"]) == ("Sorry.", [], [])
    assert told in sent[1]["messages"][-1]["content"]
    assert chat.notes("look_up") == []


def test_a_model_that_keeps_sending_a_malformed_call_fails_its_run(chat, replies):
    sent = replies(MALFORMED)
    assert (chat.submit("openai", HELLO).wait(30).error.type, len(sent)) == ("MalformedToolCall", 3)


def test_null_arguments_are_no_arguments(chat, replies):
    replies({"name": "counter", "raw": "null"}, "Done.")
    assert results(chat.run("openai", HELLO)) == ["1"]
