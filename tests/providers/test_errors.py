"""Failures that a provider reports inside a reply with status 200."""

import pytest

from tests.providers.talks import APIS, LOOK_UP, broken_call
from tests.support.provider import HttpError, Reply


@pytest.mark.parametrize("model", APIS)
def test_an_error_in_a_stream_is_retried_if_its_http_kin_would_be(talk, provider, model):
    session = talk("talker", model)
    session.streams = True
    for status in (429, 500, 529):
        assert session.say("Hi", Reply(error=HttpError(status)), "Hello") == "Hello"
    for status in (400, 401):
        assert (session.send("Hi", Reply(error=HttpError(status))).state, len(provider.requests)) == ("FAILED", 1)


@pytest.mark.parametrize("model", ["chat", "responses"])
def test_an_empty_account_is_no_rate_limit(talk, provider, model):
    run = talk("talker", model, reads_stream=True).send("Hi", Reply(error=HttpError(429, code="insufficient_quota")))
    assert (run.state, len(provider.requests)) == ("FAILED", 1)


@pytest.mark.parametrize("model", ["responses", "claude", "gemini"])
def test_an_error_midway_withdraws_the_text_and_falls_back(talk, model):
    session = talk("talker_or_chat", model)
    session.streams = True
    run = session.send("Hi", Reply("Good mor", error=HttpError(529)), "Hello")
    shown = [event.text or event.kind for event in session.handle.events() if event.kind in ("TOKEN", "RESET")]
    assert (run.output["messages"][-1]["content"], shown[-2:]) == ("Hello", ["RESET", "Hello"])


def test_a_reply_that_ends_for_a_failure_of_its_server_is_retried(talk):
    assert talk("talker", "chat").say("Hi", Reply("Good mor", finish="error"), "Hello") == "Hello"


def test_a_provider_that_forbids_a_retry_gets_none(talk, provider):
    run = talk("talker", "claude").send("Hi", HttpError(429, headers={"x-should-retry": "false"}))
    assert (run.state, len(provider.requests)) == ("FAILED", 1)


@pytest.mark.parametrize("model", APIS)
@pytest.mark.parametrize("streams", [False, True])
def test_a_call_that_is_cut_off_or_malformed_is_asked_for_again(talk, provider, model, streams):
    session = talk("talker", model)
    session.streams = streams
    messages = session.run("Where is it?", broken_call(model), LOOK_UP, "Shipped.").output["messages"]
    assert [call["args"] for one in messages for call in one.get("tool_calls", ())] == [{"order": 7}]
    assert "nothing was run" in str(provider.requests[1])


@pytest.mark.parametrize("reason", ["MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "MALFORMED_RESPONSE"])
def test_gemini_never_succeeds_with_a_call_that_it_has_withheld(talk, provider, reason):
    run = talk("talker", "gemini").send("Where is it?", Reply(finish=reason))
    assert (run.error.type, len(provider.requests)) == ("MalformedToolCall", 3)
    assert run.usage.total_tokens == provider.total_tokens


def test_a_reply_that_gemini_filters_is_not_asked_for_again(talk, provider):
    assert (talk("talker", "gemini").say("Sing it.", Reply(finish="RECITATION")), len(provider.requests)) == ("", 1)
