"""What tests/parity cannot compare: the `tools` mode, and how the modes meet Stepwell's policies and its storage."""

import contextlib
import json
import re
import sys
from pathlib import Path

import pytest
import redis
from langgraph_sdk import get_sync_client

from stepwell import Client
from stepwell_scheduler import plain
from tests.docs.pages import snippet
from tests.front_ends.threads import Thread, say
from tests.support.deployments import InProcessDeployment

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"
MODES = ["tasks", "checkpoints", "debug", "tools", "events"]


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(CONFIG) as deployment:
        yield deployment
        assert "Error in" not in deployment.log()


@pytest.fixture
def sdk(stepwell):
    with get_sync_client(url=stepwell.http, api_key=None, timeout=60) as client:
        yield client


@pytest.fixture
def thread(sdk):
    return sdk.threads.create()["thread_id"]


@pytest.fixture
def stream(sdk, thread):
    def run(agent, text=None, modes=MODES, **options):
        options = {
            "stream_subgraphs": True,
            "input": text and {"messages": [{"role": "user", "content": text}]},
        } | options
        return list(sdk.runs.stream(thread, agent, stream_mode=modes, **options))

    return run


def data_of(parts, mode):
    return [part.data for part in parts if part.event.partition("|")[0] == mode]


def phases(parts, kind):
    names = (one["event"] for one in data_of(parts, "events"))
    return [name.removeprefix(f"on_{kind}_") for name in names if name.startswith(f"on_{kind}_")]


def log_of(stepwell, parts):
    with redis.Redis.from_url(stepwell.redis_url) as client:
        (events,) = client.keys(f"*:events:*{parts[0].data['run_id']}")
        return b"".join(client.lrange(events, 0, -1))


def test_the_guide_shows_a_runs_calls_and_follows_its_thread(stepwell, capsys):
    ours = {"http://127.0.0.1:8123": stepwell.http, '"support"': '"chat"', "Where is order 7?": "stock kettles"}

    names = snippet("docs/guides/streaming.md", "client.runs.stream").execute(ours)
    with names["client"]:
        snippet("docs/guides/streaming.md", "threads.join_stream").execute(**names)

    started, finished, _, done = capsys.readouterr().out.splitlines()
    assert (started.split()[0], finished.split()[0], "run_done" in done) == ("tool-started", "tool-finished", True)


@pytest.mark.parametrize(("text", "count"), [("look up", 3), ("crash it", 2)])
def test_the_tools_mode_is_what_the_graph_yields_alone(stream, text, count):
    """LangGraph's server refuses this mode on the routes of runs."""
    alone = []
    with contextlib.suppress(LookupError):
        alone.extend(sys.modules["watched"].local.stream({"messages": text}, stream_mode="tools"))

    shown = data_of(stream("chat", text, ["tools"]), "tools")

    ours, theirs = (json.loads(re.sub(rb'id":("[^"]*"|null)', b'id":1', plain.to_json(one))) for one in (shown, alone))
    assert (ours, len(ours)) == (theirs, count)


@pytest.mark.parametrize(("text", "result"), [("flaky thing", "thing"), ("stock owls", "3 owls")])
def test_a_call_that_is_tried_again_or_hosted_starts_once_and_ends_once(stream, text, result):
    parts = stream("chat", text)

    started, finished = data_of(parts, "tools")
    assert (started["input"], finished["output"]["content"]) == ({"what": text.split()[1]}, result)
    assert phases(parts, "tool") == ["start", "end"]


def test_a_call_starts_once_it_is_approved(stream):
    assert data_of(stream("chat", "pay 5"), "tools") == []

    approved = stream("chat", command={"resume": True})

    assert [one["event"] for one in data_of(approved, "tools")] == ["tool-started", "tool-finished"]
    assert data_of(approved, "events")[0]["run_id"] == approved[0].data["run_id"]


@pytest.mark.parametrize("tool", ["look", "crash"])
def test_nothing_shows_from_inside_a_call_whose_result_is_guarded(stream, tool):
    text = f"{tool} {'eve@example.com'[::-1]}"

    parts = stream("guarded", text)

    for mode in MODES if tool == "look" else ["tasks", "debug", "tools", "events"]:
        shown = json.dumps(data_of(parts, mode))
        assert ("[REDACTED_EMAIL]" in shown, "eve@" in shown) == (True, False), mode


@pytest.mark.parametrize(("agent", "tool"), [("guarded", "crash"), ("discreet", "mirror")])
def test_a_front_end_sees_results_and_a_subagents_replies_as_the_rules_have_left_them(sdk, agent, tool):
    (thread := Thread(sdk.http.client)).start(agent, say(f"{tool} {'eve@example.com'[::-1]}"))

    events = thread.replay()

    shown = json.dumps(events) + "".join(one["params"]["data"].get("delta", {}).get("text", "") for one in events)
    assert ("[REDACTED_EMAIL]" in shown, "eve@" in shown) == (True, False)


def test_no_header_context_or_untracked_value_is_shown_or_logged(stepwell, stream):
    options = {"headers": {"x-ticket": "header-token"}, "context": {"password": "context-password"}}

    parts = stream("careless", "hello", **options)

    assert parts[-1].event == "end"
    for text in (repr(parts), repr(log_of(stepwell, parts))):
        assert "handed on" in text
        assert re.findall("header-token|context-password|masked-key|unstored-connection", text) == []


def test_an_agent_that_must_not_stream_does_not_for_these_modes(stream):
    assert "stream" in phases(stream("chat", "hello there"), "chat_model")
    assert phases(stream("quiet", "hello there"), "chat_model") == ["start", "end"]


def test_the_steps_of_a_remote_graph_show_as_a_subgraphs(stream):
    parts = stream("far", "hello", ["tasks", "checkpoints"])

    inner = [part for part in parts if "|remote:" in part.event]
    assert [one["name"] for one in data_of(inner, "tasks")] == ["model", "model"]
    assert data_of(inner, "checkpoints")[-1]["values"]["messages"][-1]["content"] == "hello"


def test_a_run_records_only_the_modes_that_it_asks_for(stepwell, sdk, thread, stream):
    plain_run, with_tools = stream("chat", "look up", ["values"]), stream("chat", "look up", ["tools"])

    assert re.findall(rb'"part":"(\w+)"', log_of(stepwell, plain_run)) == []
    assert set(re.findall(rb'"part":"(\w+)"', log_of(stepwell, with_tools))) == {b"tools"}
    joined = sdk.runs.join_stream(thread, plain_run[0].data["run_id"], stream_mode=MODES)
    assert [part.event for part in joined] == ["metadata", "end"]


@pytest.mark.parametrize("agent", ["chat", "typed"])
def test_a_turn_stores_no_more_in_a_long_conversation_than_in_a_short_one(stepwell, sdk, agent):
    def stored_by_a_turn(messages):
        thread = sdk.threads.create()["thread_id"]
        earlier = [f"{number} " + "x" * 500 for number in range(messages)]
        sdk.runs.wait(
            thread, agent, input={"messages": earlier, "files": dict(zip(earlier[::2], earlier[1::2], strict=True))}
        )
        with Client(stepwell.address) as client:
            before = client.session(thread).get().checkpoint_bytes
            options = {"input": {"messages": "flaky thing"}, "stream_mode": MODES, "stream_subgraphs": True}
            parts = list(sdk.runs.stream(thread, agent, **options))
            stored = client.session(thread).get().checkpoint_bytes - before + len(log_of(stepwell, parts))
        return stored, len(repr(parts))

    (short, _), (long, sent) = stored_by_a_turn(10), stored_by_a_turn(300)

    assert sent > 2_000_000
    assert long < short + 25_000


def test_a_crons_run_records_the_crons_modes(sdk, thread):
    options = {"input": {"messages": "flaky thing"}, "stream_mode": ["tools"]}
    cron = sdk.crons.create_for_thread(thread, "chat", schedule="* * * * * *", **options)

    with contextlib.closing(sdk.threads.join_stream(thread, last_event_id="-")) as parts:
        names = [next(parts).event for _ in range(4)]
    sdk.crons.delete(cron["cron_id"])

    assert names == ["metadata", "tools", "tools", "metadata"]
