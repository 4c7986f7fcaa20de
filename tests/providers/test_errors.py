"""Failures that a provider reports inside a reply with status 200."""

import pytest

from tests.providers.talks import APIS, LOOK_UP, broken_call
from tests.support.provider import HttpError, Reply, server
from tests.support.provider.generate_content import GeminiFormat
from tests.support.provider.responses import Responses
from tests.support.provider.script import named_event


@pytest.mark.parametrize("model", APIS)
def test_an_error_in_a_stream_is_retried_if_its_http_kin_would_be(talk, provider, model):
    session = talk("talker", model)
    session.streams = True
    for status in (429, 500, 529):
        assert session.say("Hi", Reply(error=HttpError(status)), "Hello") == "Hello"
    for status in (400, 401):
        run = talk("talker", model, reads_stream=True).send("Hi", Reply(error=HttpError(status)))
        assert (run.state, len(provider.requests)) == ("FAILED", 1)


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
    assert run.usage.estimated, "no provider reports what a failed stream has written"


@pytest.mark.parametrize("form", ["whole", "response.failed", "error"])
@pytest.mark.parametrize(("code", "requests"), [("rate_limit_exceeded", 3), ("server_error", 3), ("invalid_prompt", 1)])
def test_each_form_of_a_failed_response_is_read_for_its_code(talk, provider, monkeypatch, form, code, requests):
    error, whole = {"code": code, "message": "It failed."}, Responses.whole

    def failed(api, request, reply):
        return whole(api, request, reply) | {"status": "failed", "error": error, "output": []}

    def events(api, request, reply):
        fields = error if form == "error" else {"response": failed(api, request, reply)}
        return [named_event({"type": form, "sequence_number": 0, **fields})]

    monkeypatch.setattr(Responses, "whole", failed)
    monkeypatch.setattr(Responses, "events", events)
    run = talk("talker", "responses", reads_stream=form != "whole").send("Hi")
    assert (run.state, len(provider.requests)) == ("FAILED", requests)


@pytest.mark.parametrize("model", APIS)
def test_a_connection_that_is_lost_in_a_stream_is_retried(talk, provider, monkeypatch, model):
    begin = server._Handler._begin

    def promising_more(handler, status, headers):
        begin(handler, status, headers | ({"Content-Length": "1000000"} if len(provider.requests) == 1 else {}))

    monkeypatch.setattr(server._Handler, "_begin", promising_more)
    session = talk("talker", model)
    session.streams = True
    assert session.send("Hi", Reply("Good", breaks_off=True), "Hello").state == "SUCCEEDED"


def test_the_wait_that_gemini_asks_for_in_its_body_is_heeded(talk, provider, monkeypatch):
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "90s"}
    monkeypatch.setattr(GeminiFormat, "error", lambda *_: {"error": {"code": 429, "details": [delay]}})
    run = talk("talker", "gemini", reads_stream=True).send("Hi", Reply(error=HttpError(429)))
    assert (run.state, len(provider.requests)) == ("FAILED", 1), "it is longer than Stepwell waits"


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
    assert (run.usage.total_tokens, run.usage.usd) == (provider.total_tokens, pytest.approx(provider.usd))


def test_a_reply_that_gemini_filters_is_not_asked_for_again(talk, provider):
    assert (talk("talker", "gemini").say("Sing it.", Reply(finish="RECITATION")), len(provider.requests)) == ("", 1)
