"""Requests that fit by Stepwell's estimate, and not by their provider's count."""

import json

import pytest

from tests.providers.talks import APIS, LOOK_UP


def with_pdf(text):
    pdf = {"type": "file", "base64": "JVBERi0=", "mime_type": "application/pdf", "filename": "report.pdf"}
    return {"role": "user", "content": [{"type": "text", "text": text}, pdf]}


@pytest.fixture(autouse=True)
def _reads(provider):
    provider.window, provider.file_tokens = 128_000, 50_000
    provider.script = lambda messages: "GIST" if messages.request.model == "gpt-4o-mini" else "Read."


@pytest.mark.parametrize("model", [*APIS, "chained"])
def test_a_third_large_file_compacts_the_conversation(talk, provider, model):
    session = talk("reader", model)
    session.streams = model in ("responses", "claude")
    assert [session.say(with_pdf(f"File {number}")) for number in (1, 2, 3)] == ["Read."] * 3
    assert (len(provider.refusals), "GIST" in json.dumps(provider.requests[-1])) == (1, True)
    assert (session.say("And so?"), provider.refusals) == ("Read.", [])
    assert [session.say(with_pdf(f"File {number}")) for number in (4, 5)] == ["Read."] * 2


def test_a_file_that_cannot_fit_fails_its_own_run_alone(talk, provider):
    provider.file_tokens, session = 200_000, talk("reader", "claude")
    assert session.send(with_pdf("Read this.")).error.type == "ContextWindow"
    assert session.say("Never mind.") == "Read."
    assert "Read this." in json.dumps(provider.requests[-1])
    assert (session.say("Hello?"), len(provider.requests)) == ("Read.", 1)


def test_a_result_that_is_denser_than_its_estimate_is_shortened(talk, provider):
    provider.window = 2000
    session = talk("reader", "chat")
    assert session.say("Where is it?", LOOK_UP | {"args": {"order": 7, "words": 10_000}}, "GIST", "Read.") == "Read."
    assert session.notices()[-1].endswith("trying again with shorter tool results")


def test_a_conversation_goes_on_when_no_summary_can_be_had(talk, provider):
    session = talk("reader", "gemini")
    provider.script = lambda messages: "" if messages.request.model == "gpt-4o-mini" else "Read."
    assert [session.say(with_pdf(f"File {number}")) for number in (1, 2, 3, 4)] == ["Read."] * 4


def test_without_memory_the_graph_gets_the_error(talk, provider):
    provider.file_tokens = 200_000
    run = talk("talker", "claude").send(with_pdf("Read this."))
    assert (run.error.type, len(provider.requests)) == ("AnthropicContextOverflowError", 1)
