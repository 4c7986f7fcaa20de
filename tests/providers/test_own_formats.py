"""A conversation that a graph keeps in its provider's own format goes on after Stepwell has stopped or edited it."""

import json

import pytest

from tests.providers.talks import APIS, thought
from tests.support.provider import Reply

MAIL, REFUND = {"name": "mail", "args": {"to": "ann@example.com"}}, {"name": "refund", "args": {}}


def words(api, text):
    return {"role": "user", "parts": [{"text": text}]} if api == "gemini" else {"role": "user", "content": text}


def cancelled_at_the_refund(session, api, *calls):
    """Give the next request, which the provider has accepted."""
    assert session.send(words(api, "Refund it."), Reply(tool_calls=list(calls), reasoning="Hm.")).state == "PAUSED"
    session.handle.cancel()
    session.run(words(api, "And now?"), thought("So."))
    session.run(words(api, "Thanks."), thought("Welcome."))
    return json.dumps(session.provider.requests[0])


@pytest.mark.parametrize("api", APIS)
def test_open_calls_are_closed_with_what_happened_to_each(talk, api):
    request = cancelled_at_the_refund(talk("sdk_user", api), api, MAIL, REFUND)
    assert [request.count(text) for text in ("mailed", "Not run")] == [1, 1]
    assert request.index("mailed") < request.index("Not run")


def test_a_write_that_cannot_be_matched_with_its_call_is_not_said_to_have_been_left_out(talk):
    request = cancelled_at_the_refund(talk("sdk_user", "chat"), "chat", MAIL | {"name": "mail_with_copy"}, REFUND)
    assert [request.count(text) for text in ("Outcome unknown", "Not run")] == [1, 1]
    assert request.index("Outcome unknown") < request.index("Not run")


@pytest.mark.parametrize("api", APIS)
def test_after_a_redaction(talk, api):
    session = talk("guarded_sdk_user", api)
    session.run(words(api, "Hi"), thought("Hello"))
    session.run(words(api, "Whose?"), Reply("Ann's.", reasoning="It is ann@example.com."))
    session.run(words(api, "Her address?"), thought("It is ann@example.com."))
    assert "ann@" not in cancelled_at_the_refund(session, api, MAIL, REFUND)
