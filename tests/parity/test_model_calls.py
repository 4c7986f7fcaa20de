"""What the provider is sent, and what a watcher is shown, for each way of calling a model."""

import json

import pytest

from tests.parity.normal_form import events
from tests.support.checks import nonempty

WEATHER = {"messages": [{"role": "user", "content": 'weather {"city": "Oslo"}'}]}
HIDDEN = ["without_callbacks", "chain_without_callbacks", "in_a_thread_pool", "tagged_nostream"]
NESTED = ["in_a_subgraph", "in_a_graph_with_its_own_thread"]
SHOWN = ["with_metadata", "reading_the_stream", "in_a_batch", "with_structured_output", "pushing"]


def stream(server, graph, input, modes, **options):
    return events(server.sdk.runs.stream(server.thread(), graph, input=input, stream_mode=modes, **options))


@pytest.mark.parametrize("graph", ["openai", "anthropic"])
def test_an_unwatched_agent_does_not_stream(same, requests, graph):
    values = same(lambda server: server.sdk.runs.wait(server.thread(), graph, input=WEATHER))

    assert "It rains in Oslo." in json.dumps(values["messages"][-1]["content"])
    assert [bool(request.get("stream")) for request in requests] == [False, False]


@pytest.mark.parametrize("graph", ["openai", "anthropic"])
@pytest.mark.parametrize("mode", ["values", "updates", "messages", "messages-tuple"])
def test_an_agent_streams_only_for_the_message_modes(same, requests, graph, mode):
    same(lambda server: stream(server, graph, WEATHER, [mode]))

    assert [bool(request.get("stream")) for request in requests] == [mode.startswith("messages")] * 2


def test_reasoning_and_tool_call_chunks_are_streamed(same):
    _, (_, (reply, _)), *_ = same(lambda server: stream(server, "anthropic", WEATHER, ["messages-tuple"]))

    assert [block["type"] for block in reply["content"]] == ["thinking", "text", "tool_use"]
    assert reply["tool_calls"][0]["args"] == {"city": "Oslo"}


@pytest.mark.parametrize("subgraphs", [False, True])
def test_a_subgraphs_reply_is_streamed_only_on_request(same, subgraphs):
    seen = same(
        lambda server: stream(server, "nested", WEATHER, ["messages-tuple", "updates"], stream_subgraphs=subgraphs)
    )

    assert any(name.startswith("messages|") for name, _ in seen) == subgraphs


@pytest.mark.parametrize("way", HIDDEN + NESTED)
def test_a_hidden_reply_is_not_shown(same, way):
    seen = same(lambda server: stream(server, "calls", {"do": way}, ["messages-tuple"]))

    assert "secret" not in json.dumps(nonempty(seen))


@pytest.mark.parametrize("way", HIDDEN + NESTED + SHOWN)
def test_each_way_of_calling_shows_what_langgraph_shows(same, way):
    modes = ["messages-tuple", "custom", "values"]
    seen = same(lambda server: stream(server, "calls", {"do": way}, modes, stream_subgraphs=True))

    assert [data for name, data in seen if name == "values"][-1]["saw"]


@pytest.mark.parametrize("mode", ["updates", "messages-tuple"])
def test_a_redacted_reply_is_shown_no_more_than_on_langgraphs_server(same, mode):
    seen = same(lambda server: stream(server, "redacted", {"messages": "say write to ann@example.com"}, [mode]))

    assert "write to" in json.dumps(seen)


def test_a_run_that_is_waited_for_gives_only_the_redacted_reply(same):
    values = same(lambda server: server.sdk.runs.wait(server.thread(), "redacted", input={"messages": "say ann@a.com"}))

    assert values["messages"][-1]["content"] == "[REDACTED_EMAIL]"


@pytest.mark.parametrize(
    ("way", "expected"),
    [
        ("with_two_choices", ["heads up", "Or: heads up"]),
        ("on_a_plain_server", "hello there"),
        ("patiently", "At last."),
    ],
)
def test_a_call_that_streaming_would_break_works(same, way, expected):
    assert same(lambda server: server.sdk.runs.wait(server.thread(), "calls", input={"do": way}))["saw"] == expected
