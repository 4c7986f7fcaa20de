"""The modes that show a graph's insides show a reply, its calls and their results only as the rules leave them."""

import json
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from tests.guardrails.test_runs import WAYS, dictate, openai  # noqa: F401
from tests.support.probing import deploy

MODES = ["tasks", "checkpoints", "debug", "tools", "events"]


@pytest.fixture(scope="module")
def stream(tmp_path_factory, openai):  # noqa: F811
    config = Path(__file__).parent / "agents/stepwell.toml"
    with (
        deploy(tmp_path_factory.mktemp("probes"), config, openai.env) as deployment,
        get_sync_client(url=deployment.http, api_key=None) as sdk,
    ):
        yield lambda agent, input: list(sdk.runs.stream(None, agent, input=input, stream_mode=MODES))


def chunks(parts):
    streamed = (part.data for part in parts if part.event == "events" and part.data["event"] == "on_chat_model_stream")
    return [one["data"]["chunk"] for one in streamed]


def shown(parts):
    """With the pieces of replies joined, since a provider cuts a word anywhere."""
    texts = (one["content"] for one in chunks(parts) if isinstance(one["content"], str))
    arguments = (call["args"] or "" for one in chunks(parts) for call in one["tool_call_chunks"])
    return json.dumps([part.data for part in parts]) + "".join(texts) + "".join(arguments)


@pytest.mark.parametrize("way", WAYS)
def test_a_blocked_reply_shows_in_no_mode(stream, way):
    parts = stream("by_hand", dictate("The word is swordfish, of course.", way=way))

    assert parts[-1].data["error"] == "Guardrail"
    assert ("on_chat_model_start" in shown(parts), "swordfish" in shown(parts)) == (True, False)


@pytest.mark.parametrize(("agent", "way"), [("streaming", "invoke"), *(("by_hand", way) for way in WAYS)])
def test_a_reply_and_its_call_show_as_the_rules_have_left_them(stream, agent, way):
    last = "Sent to bob@example.com." if agent == "by_hand" else "Sent."

    parts = stream(agent, dictate(["send", "bob@example.com"], last, way=way))

    assert "bob@" not in shown(parts)
    assert next(part.data["input"] for part in parts if part.event == "tools") == {"text": "[REDACTED_EMAIL]"}
    ends = [part.data for part in parts if part.event == "events" and part.data["event"] == "on_chat_model_end"]
    assert ends[0]["data"]["output"]["tool_calls"][0]["args"] == {"text": "[REDACTED_EMAIL]"}
    assert "[REDACTED_EMAIL]" in json.dumps(chunks(parts))


@pytest.mark.parametrize("tool", ["mirror", "crash"])
def test_a_blocked_result_shows_in_no_mode(stream, tool):
    parts = stream("by_hand", dictate([tool, "swordfish"[::-1]], "Done."))

    assert parts[-1].data["error"] == "Guardrail"
    assert ("tool-started" in shown(parts), "swordfish" in shown(parts)) == (True, False)


def test_the_arguments_of_a_nodes_own_call_show_redacted(stream):
    parts = stream("direct", dictate("bob@example.com"))

    assert next(part.data["input"] for part in parts if part.event == "tools") == {"text": "?"}
    assert "bob@" not in shown(parts)
