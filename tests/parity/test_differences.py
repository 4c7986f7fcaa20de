"""Each way in which Stepwell is meant to differ from LangGraph's server. A script's docstring gives the reason."""

import uuid
from pathlib import Path

import pytest

from tests.front_ends.threads import Thread
from tests.parity.differences import ERASED
from tests.parity.normal_form import events

WEATHER = {"messages": [{"role": "user", "content": 'weather {"city": "Oslo"}'}]}
APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}
SHOWN = []


def differs(words, *, ours, theirs):
    """`words` are how the migration page names the difference."""
    return lambda script: SHOWN.append(pytest.param(script, words, [ours, theirs], id=script.__name__))


def status_of(server, path, **body):
    return server.http.post(f"/threads/{server.thread()}{path}", json=body).status_code


@differs("an `end` event", ours="end", theirs="values")
def last_event(server):
    """A client must be able to tell a finished stream from a cut one, so that it rejoins only the second."""
    *_, last = server.sdk.runs.stream(server.thread(), "config", input={"do": ""})
    return last.event


@differs("Deleting a run", ours=True, theirs=False)
def state_after_deleting_a_run(server):
    """The next run would repeat the writes of a run whose checkpoints were gone."""
    server.sdk.runs.wait(thread := server.thread(), "config", input={"do": ""})
    server.sdk.runs.delete(thread, server.sdk.runs.list(thread)[0]["run_id"])
    return bool(server.sdk.threads.get_state(thread)["values"])


@differs("A system assistant cannot be changed", ours=403, theirs=200)
def change_to_a_system_assistant(server):
    """A run of a plain agent must not wait for SQL to learn its config."""
    (assistant,) = server.sdk.assistants.search(graph_id="endless")
    return server.http.patch(f"/assistants/{assistant['assistant_id']}", json={"name": "endless"}).status_code


@differs("keeps its `tags`", ours=[["a"], {"model": "small"}], theirs=[None, {"model": "large"}])
def changed_and_restored_context(server):
    """A change must not lose what it does not name, and a version must come back whole."""
    sdk = server.sdk.assistants
    id = sdk.create("config", config={"tags": ["a"], "configurable": {"model": "small"}})["assistant_id"]
    return [sdk.update(id, context={"model": "large"})["config"].get("tags"), sdk.set_latest(id, 1)["context"]]


@differs("A run that pauses", ours="interrupted", theirs="success")
def status_of_a_pause(server):
    """The run has not ended, and a webhook or a dashboard must not count it as done."""
    server.sdk.runs.wait(thread := server.thread(), "reviewed", input=WEATHER)
    return server.sdk.runs.list(thread)[0]["status"]


@differs("`kwargs`", ours=False, theirs=True)
def run_with_its_request(server):
    """A run's config may hold keys, which a list of runs should not show."""
    server.sdk.runs.wait(thread := server.thread(), "config", input={"do": ""})
    return "kwargs" in server.sdk.runs.list(thread)[0]


@differs("both a `context` and", ours=200, theirs=400)
def context_and_configurable(server):
    """The gRPC API has always taken both."""
    both = {"context": {"model": "small"}, "config": {"configurable": {"results": 3}}}
    return status_of(server, "/runs/wait", assistant_id="dataclass", input={"do": ""}, **both)


@differs("an `input` beside a `command`", ours=422, theirs=200)
def input_and_command(server):
    """LangGraph's server drops the input without a word, and with it what the user wrote."""
    return status_of(server, "/runs/wait", assistant_id="config", input={"do": "x"}, command={"update": {"do": ""}})


@differs("A resume that gives no config", ours="small", theirs=None)
def config_after_a_resume(server):
    """A run must not change its model halfway, only because an approver's client knows nothing of its config."""
    thread, small = server.thread(), {"configurable": {"model": "small"}}
    server.sdk.runs.wait(thread, "config", input={"do": ""}, config=small, interrupt_before=["step"])
    return server.sdk.runs.wait(thread, "config")["saw"]["configurable"].get("model")


@differs("A run's context is not stored", ours=None, theirs="hunter2")
def context_in_a_checkpoint(server):
    """A backend may put a key in the context of a thread that its end user can read."""
    server.sdk.runs.wait(thread := server.thread(), "openai", input=WEATHER, context={"pass": "hunter2"})
    return server.sdk.threads.get_state(thread)["metadata"].get("pass")


@differs("An unknown checkpoint", ours=404, theirs=200)
def unknown_checkpoint(server):
    """An empty state would look like a lost conversation."""
    server.sdk.runs.wait(thread := server.thread(), "config", input={"do": ""})
    return server.http.get(f"/threads/{thread}/state/{uuid.uuid4()}").status_code


@differs("The store gives a node JSON", ours="{'day': '2026-01-02'}", theirs="{'day': datetime.date(2026, 1, 2)}")
def value_from_the_store(server):
    """`langgraph dev` keeps the objects in its memory. A store that outlives its process holds JSON."""
    return server.sdk.runs.wait(server.thread(), "errands", input={"do": "remember", "given": "day"})["saw"]


@differs("a path or a slice", ours=["a/b", [1, 4]], theirs=[None, None])
def values_that_langgraphs_server_loses(server):
    """LangGraph's server takes them without an error, and then serves them as null."""
    for kind in ("path", "column"):
        server.sdk.runs.wait(server.thread(), "errands", input={"do": "remember", "given": kind})
    return [server.sdk.store.get_item(["values"], kind)["value"][kind] for kind in ("path", "column")]


@differs("`stream_events`", ours=["one two three"], theirs=["one ", "two ", "three", "one two three"])
def reply_that_is_read_as_events(server):
    """LangGraph's server gives each of its tokens an id of its own, so a chat shows the reply twice, once in pieces."""
    parts = server.sdk.runs.stream(
        server.thread(), "calls", input={"do": "reading_events"}, stream_mode="messages-tuple"
    )
    contents = [data[0]["content"] for name, data in events(parts) if name == "messages"][:-1]
    return [one if isinstance(one, str) else one[0]["text"] for one in contents if one]


@differs("The routes of runs take the mode `tools`", ours=200, theirs=422)
def tools_mode(server):
    """Both SDKs name the mode, and LangGraph yields it. tests/stream_modes compares it with the graph's own."""
    return status_of(server, "/runs/wait", assistant_id="config", input={"do": ""}, stream_mode="tools")


@differs("a subgraph's tool calls", ours=["tools", "updates"], theirs=[])
def channels_of_a_subgraph(server):
    """The protocol has both channels, and a page shows a sub-agent's calls from the first."""
    (thread := Thread(server.http)).start("nested", WEATHER)
    return sorted({one["method"] for one in thread.replay()} & {"tools", "updates"})


@differs("as its provider wrote it", ours="Let me look.", theirs=[{"type": "text", "text": "Let me look."}])
def reply_that_goes_back_to_its_provider(server):
    """What a thread holds, and what its model is sent, must not depend on which client has started the run."""
    (thread := Thread(server.http)).start("openai", WEATHER)
    thread.replay()
    return server.take_requests()[-1]["messages"][-2]["content"]


@differs("going back past", ours=True, theirs=False)
def other_call_after_going_back(server):
    """A tool with no declared effect may have changed something that the thread no longer shows."""
    sdk, thread = server.sdk, server.thread()
    sdk.runs.wait(thread, "openai", input={"messages": "say hi"})
    before = sdk.threads.get_state(thread)["checkpoint"]
    sdk.runs.wait(thread, "openai", input=WEATHER)
    edited = {"messages": 'weather {"city": "Bergen"}'}
    return "__interrupt__" in sdk.runs.wait(thread, "openai", input=edited, checkpoint=before)


@pytest.mark.parametrize(("script", "words", "expected"), SHOWN)
def test_a_listed_difference_is_real(on_both, script, words, expected):
    assert [side["answer"] for side in on_both(script)] == expected


@pytest.mark.parametrize("words", [*(one.values[1] for one in SHOWN), *(one.words for one in ERASED)])
def test_the_migration_page_lists_each_difference(words):
    page = (Path(__file__).parents[2] / "docs/start/migrating.md").read_text()

    assert words in " ".join(page.partition("## What differs")[2].split())
