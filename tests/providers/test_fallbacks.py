"""A fallback is asked in its own provider's terms, and its answer is read in the first model's."""

import json

import pytest

from tests.providers.talks import APIS
from tests.support.provider import HttpError

WAYS = [
    *(("chat", method) for method in ("json_schema", "function_calling", "json_mode", "provider", "tool")),
    ("responses", "json_schema"),
    *(("sonnet", method) for method in ("json_schema", "function_calling", "provider")),
    *(("gemini_once", method) for method in ("json_schema", "function_calling")),
]


def down_and_then_as_asked(provider, *, needs_schema=True):
    """The first request fails. The next is answered in the form that it asks for, or else in prose."""

    def script(messages):
        if len(provider.requests) == 1:
            return HttpError(503)
        body = messages.request.body
        formats = [body.get(name) for name in ("response_format", "text", "output_config", "generationConfig")]
        if '"number"' in json.dumps(formats) or not needs_schema:
            return '{"number": 7}'
        return {"name": "Order", "args": {"number": 7}} if '"Order"' in json.dumps(body.get("tools")) else "Seven."

    provider.script = script


@pytest.mark.slow
@pytest.mark.parametrize("fallback", [*APIS, "sonnet"])
def test_structured_output_is_parsed_whichever_provider_answers(talk, provider, fallback):
    values = {}
    for first, method in WAYS:
        down_and_then_as_asked(provider, needs_schema=method != "json_mode")
        session = talk(f"extractor_or_{fallback}", first, method=method, as_class=True)
        values[first, method] = session.run("Order seven, as JSON.").output["value"]
    assert values == dict.fromkeys(WAYS, "Order(number=7)")


@pytest.mark.parametrize(
    ("first", "method", "fallback"),
    [("chat", "json_schema", "claude"), ("sonnet", "function_calling", "claude"), ("sonnet", "json_schema", "chat")],
)
@pytest.mark.parametrize(("as_class", "value"), [(True, "Order(number=7)"), (False, "{'number': 7}")])
def test_so_it_is_for_a_graph_that_reads_the_stream(talk, provider, first, method, fallback, as_class, value):
    down_and_then_as_asked(provider)
    session = talk(f"extractor_or_{fallback}", first, method=method, as_class=as_class, reads_stream=True)
    assert session.run("Order seven.").output["value"] == value


@pytest.mark.parametrize(
    ("fallback", "expected"),
    [
        ("claude", {"max_tokens": 50, "tool_choice": {"type": "none"}, "temperature": None}),
        ("responses", {"max_output_tokens": 50, "tool_choice": "none"}),
        ("gemini", {"maxOutputTokens": 50, "temperature": 1.5}),
    ],
)
def test_shared_options_go_where_the_fallback_takes_them(talk, provider, fallback, expected):
    options = {"max_tokens": 50, "temperature": 1.5, "tool_choice": "none", "seed": 1}
    talk(f"talker_or_{fallback}", "chat", options=options).run("Hi", HttpError(503), "Hello")
    sent = provider.requests[1].get("generationConfig", provider.requests[1])
    assert {name: sent.get(name) for name in expected} == expected


@pytest.mark.parametrize("fallback", ["chat", "responses", "gemini"])
def test_a_file_in_the_first_providers_format_reaches_the_fallback(talk, provider, fallback):
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}}
    content = [pdf, {"type": "text", "text": "Read it.", "cache_control": {"type": "ephemeral"}}]
    talk(f"talker_or_{fallback}", "claude").run({"role": "user", "content": content}, HttpError(529), "Read.")
    assert [word in json.dumps(provider.requests[1]) for word in ("JVBERi0", "cache_control")] == [True, False]


def test_a_fallback_that_would_miss_part_of_the_request_is_passed_over(talk, provider):
    earlier = talk("talker", "responses").run("Hi").output["messages"][-1]["response_metadata"]["id"]
    for options in ({"previous_response_id": earlier}, {"tools": [{"type": "web_search"}]}):
        session = talk("talker_or_claude", "responses", options=options)
        assert (session.send("And?", HttpError(503)).error.type, len(provider.requests)) == ("OpenAIAPIError", 1)
        assert "is passed over" in session.notices()[0]
