import contextlib
import uuid

import httpx
import pytest
import redis
from langchain_core.messages import AIMessageChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command

from stepwell._wire.ids import partition_of
from tests.http.conftest import say, texts
from tests.http.project import http_graphs
from tests.support.waiting import until

pytestmark = pytest.mark.processes("it kills a scheduler")

ALL_MODES = ["values", "updates", "messages", "messages-tuple", "custom"]


def read_until(parts, wanted):
    read = []
    for part in parts:
        read.append(part)
        if wanted(part):
            return read
    raise AssertionError(read)


def is_token(part):
    return part.event == "messages" and part.data[0]["type"] == "AIMessageChunk"


def shown(parts):
    """Each message's text, as a client puts it together."""
    messages = {}
    for message in (part.data[0] for part in parts if part.event == "messages"):
        if message["type"] == "remove":
            del messages[message["id"]]
        else:
            messages[message["id"]] = messages.get(message["id"], "") + message["content"]
    return messages


@pytest.fixture
def remote(sdk):
    return lambda name: RemoteGraph(name, sync_client=sdk)


@pytest.fixture
def config():
    return {"configurable": {"thread_id": str(uuid.uuid4())}}


@pytest.mark.parametrize("subgraphs", [False, True])
async def test_a_remote_graph_streams_what_the_graph_does_in_process(stepwell, key, config, subgraphs):
    async def stream(graph):
        parts = graph.astream(
            {}, config, stream_mode=["values", "updates", "custom"], subgraphs=subgraphs, version="v2"
        )
        return [([name.partition(":")[0] for name in part["ns"]], part["type"], part["data"]) async for part in parts]

    remote = RemoteGraph("flow", url=stepwell.http, api_key=key)
    async with remote.client:
        assert await stream(remote) == await stream(http_graphs.flow.compile(InMemorySaver()))


def test_a_remote_graph_is_interrupted_read_edited_and_resumed(remote, config):
    graph = remote("flow")
    assert graph.invoke({"mode": "nested"}, config)["__interrupt__"][0]["value"] == "inner?"
    (task,) = graph.get_state(config, subgraphs=True).tasks
    assert (task.name, task.state.next, task.interrupts[0].value) == ("middle", ("inside",), "inner?")
    assert graph.get_state(graph.get_state(config).tasks[0].state).values == {"mode": "nested"}

    assert graph.invoke(Command(resume="plain"), config) == {"log": ["first", "last"], "mode": "plain"}
    edited = graph.update_state(config, {"log": ["edit"]})

    history = list(graph.get_state_history(config))
    assert [one.next for one in history] == [(), (), ("last",), ("middle",), ("first",), ("__start__",)]
    assert (history[0].config, history[0].values["log"][-1]) == (edited, "edit")
    assert history[2].tasks[0].result == {"log": ["last"]}
    assert list(graph.get_state_history(config, before=history[1].config, limit=2)) == history[2:4]
    assert graph.get_graph().nodes.keys() == http_graphs.flow.compile().get_graph().nodes.keys()
    with pytest.raises(RemoteException, match="it broke"):
        graph.invoke({"mode": "fail"})


def test_a_remote_graph_works_as_a_node_whose_interrupt_is_answered_by_id(remote, config):
    outer = (
        StateGraph(http_graphs.State).add_node("far", remote("flow")).add_edge(START, "far").compile(InMemorySaver())
    )

    (asked,) = outer.invoke({"mode": "ask"}, config)["__interrupt__"]

    assert outer.invoke(Command(resume={asked.id: "yes"}), config)["log"] == ["first", "yes"]


def test_messages_come_once_each_under_their_ids_in_the_state(sdk, thread):
    sdk.runs.wait(thread, "chat", input=say("hello"))

    parts = list(sdk.runs.stream(thread, "chat", input=say("look up"), stream_mode=ALL_MODES))

    made = sdk.threads.get_state(thread)["values"]["messages"][3:]
    assert shown(parts) == {message["id"]: message["content"] for message in made}
    assert [part.data[0] for part in parts if part.event == "messages/complete"] == [made[1]]
    assert [part.data[0]["content"] for part in parts if part.event == "messages/partial"][-1] == "saw up"
    nodes = [one["metadata"] for part in parts if part.event == "messages/metadata" for one in part.data.values()]
    assert [one["langgraph_node"] for one in nodes] == ["model", "tools", "model"]
    first, *others = (
        AIMessageChunk(**part.data[0]) for part in parts if is_token(part) and part.data[0]["id"] == made[-1]["id"]
    )
    assert (first + others).usage_metadata == made[-1]["usage_metadata"]
    assert (parts[0].event, parts[-1].event) == ("metadata", "end")


def test_a_subgraphs_reply_comes_whole_unless_subgraphs_are_streamed(sdk):
    parts = sdk.runs.stream(None, "desk", input=say("hello"), stream_mode="messages-tuple")

    assert [part.data[0]["content"] for part in parts if part.event == "messages"] == ["one two three"]


def test_a_run_shows_only_the_keys_of_the_output_schema(sdk, thread):
    parts = list(sdk.runs.stream(thread, "desk", input=say("hello"), stream_mode=["values", "updates"]))

    assert {key for part in parts if part.event == "values" for key in part.data} == {"messages"}
    assert next(part.data for part in parts if part.event == "updates") == {"note": None}
    assert list(sdk.runs.join(thread, parts[0].data["run_id"])) == ["messages"]
    assert sdk.threads.get_state(thread)["values"]["notes"] == "private"


def test_a_stream_that_is_cut_anywhere_is_whole_on_any_scheduler(stepwell, sdk, sdk_for, key, thread):
    whole = list(sdk.runs.stream(thread, "chat", input=say("look up,ask sure?"), stream_mode=ALL_MODES))
    run_id, others = whole[0].data["run_id"], [sdk_for(key, url) for url in stepwell.http_urls]
    sdk.runs.wait(thread, "chat", command={"resume": "yes"})

    assert whole[-2].data["__interrupt__"][0]["value"] == "sure?"
    for cut, part in enumerate(whole, 1):
        assert list(others[cut % 2].runs.join_stream(thread, run_id, last_event_id=part.id)) == whole[cut:]
    lost = list(sdk.runs.join_stream(thread, run_id, last_event_id="99999-1-1"))
    assert (lost[0].data, lost[1:]) == ({"reason": "unknown_id"}, whole)


def test_a_stream_outlives_the_schedulers_and_nothing_is_done_twice(stepwell, grpc, sdk, sdk_for, key, tenant, gate):
    """One scheduler holds two runs and is killed, and the SDK's stream goes through it."""
    owned = stepwell.client.ring().members[1].partitions
    talk, work, *_ = (name for name in map(str, range(100)) if partition_of(tenant, name) in owned)
    halting = {"configurable": {"gate": str(gate)}}
    sdk.runs.wait(work, "flow", input={"mode": "ask"}, if_not_exists="create")
    command = sdk.runs.create(work, "flow", command={"resume": "yes", "update": {"log": ["note"]}}, config=halting)
    until(lambda: "note" in sdk.threads.get_state(work)["values"]["log"])
    options = {"config": halting, "stream_mode": ALL_MODES, "if_not_exists": "create", "on_disconnect": "cancel"}
    stream = sdk_for(key, stepwell.http_urls[1]).runs.stream(talk, "chat", input=say("hello"), **options)
    parts = read_until(stream, is_token)

    stepwell.restart("scheduler", 1)
    gate.touch()
    parts += stream

    assert list(shown(parts).values()) == ["one two three"]
    assert parts == list(sdk.runs.join_stream(talk, parts[0].data["run_id"]))
    assert sdk.runs.join(work, command["run_id"])["log"] == ["first", "note", "yes"]
    assert [run.attempt for run in grpc.runs()] == [2, 2]


@pytest.mark.parametrize(("on_disconnect", "status"), [("cancel", "interrupted"), (None, "success")])
def test_hanging_up_cancels_a_run_only_on_request(sdk, thread, gate, on_disconnect, status):
    stream = sdk.runs.stream(thread, "flow", input={"gate": str(gate)}, on_disconnect=on_disconnect)
    run_id = next(stream).data["run_id"]

    stream.close()
    if not on_disconnect:
        gate.touch()
    sdk.runs.join(thread, run_id)

    assert sdk.runs.get(thread, run_id)["status"] == status


def test_a_quiet_stream_has_heartbeats(stepwell, key, gate):
    body = {"assistant_id": "flow", "input": {"gate": str(gate)}}
    with httpx.stream("POST", f"{stepwell.http}/runs/stream", json=body, headers={"x-api-key": key}, timeout=60) as got:
        assert ": heartbeat" in got.iter_lines()


def test_expired_events_are_a_gap_and_then_the_last_state(stepwell, sdk, thread):
    sdk.runs.join(thread, run_id := sdk.runs.create(thread, "chat", input=say("hello"))["run_id"])
    with redis.Redis.from_url(stepwell.redis_url) as client:
        client.delete(*client.keys(f"*:events:*{run_id}"))

    _, gap, last, end = sdk.runs.join_stream(thread, run_id)

    assert (gap.data, texts(last.data), end.event) == ({"reason": "expired"}, ["hello", "one two three"], "end")


@pytest.mark.parametrize(
    ("agent", "first", "later"),
    [
        ("chat", {"messages": [f"{number} " + "x" * 500 for number in range(300)]}, say("hello")),
        ("delta", {"files": {str(number): "x" * 400 for number in range(400)}}, {"files": {}}),
    ],
)
def test_streamed_states_are_not_stored_whole(stepwell, sdk, grpc, thread, agent, first, later):
    sdk.runs.wait(thread, agent, input=first)
    before = grpc.session(thread).get().checkpoint_bytes

    *_, last, _ = parts = list(sdk.runs.stream(thread, agent, input=later))

    with redis.Redis.from_url(stepwell.redis_url) as client:
        (events,) = client.keys(f"*:events:*{parts[0].data['run_id']}")
        logged = sum(map(len, client.lrange(events, 0, -1)))
    assert last.data == sdk.threads.get_state(thread)["values"]
    assert len(str(last.data)) > 150_000
    assert grpc.session(thread).get().checkpoint_bytes - before + logged < 15_000


def is_done(part):
    return part.event == "metadata" and "status" in part.data


def read_runs(parts, count):
    """Reads a thread's stream until that many runs have ended, and hangs up."""
    with contextlib.closing(parts):
        return [part for _ in range(count) for part in read_until(parts, is_done)]


def test_a_threads_stream_has_each_run_in_its_own_modes_and_is_whole_wherever_it_is_cut(
    stepwell, sdk, sdk_for, key, thread
):
    sdk.runs.wait(thread, "flow", input={})
    with sdk.http.client.stream("GET", f"/threads/{thread}/stream") as joined:
        location = joined.headers["location"]
    asking = list(sdk.runs.stream(thread, "flow", input={"mode": "ask"}, stream_mode="updates"))
    failing = list(sdk.runs.stream(thread, "flow", command={"resume": "yes", "update": {"mode": "fail"}}))
    sdk.threads.update_state(thread, {"mode": "plain"})
    last = list(sdk.runs.stream(thread, "flow", input={}, stream_mode="tasks", stream_subgraphs=True))

    whole = read_runs(sdk.http.stream(location, "GET"), 3)

    assert [part[:2] for part in whole] == [
        one
        for run in (asking, failing, last)
        for one in [
            *(part[:2] for part in run if part.event != "end"),
            ("metadata", {"status": "run_done", "run_id": run[0].data["run_id"]}),
        ]
    ]
    assert failing[-1].event == "error"
    others = [sdk_for(key, url) for url in stepwell.http_urls]
    for cut, part in enumerate(whole[:-1], 1):
        rest = others[cut % 2].threads.join_stream(thread, last_event_id=part.id)
        assert read_runs(rest, sum(map(is_done, whole[cut:]))) == whole[cut:]
    assert read_runs(sdk.threads.join_stream(thread, last_event_id="-"), 4)[-len(whole) :][0][:2] == whole[0][:2]


def test_a_threads_stream_follows_runs_and_edits_as_they_come(stepwell, sdk, sdk_for, key, thread, gate):
    first = sdk.runs.create(thread, "flow", input={"gate": str(gate)})["run_id"]
    modes = ["lifecycle", "state_update"]
    stream = sdk_for(key, stepwell.http_urls[1]).threads.join_stream(thread, stream_mode=modes)
    parts = [next(stream)]
    dropped, second = (sdk.runs.create(thread, "flow", input={})["run_id"] for _ in range(2))
    sdk.runs.cancel(thread, dropped)
    gate.touch()
    sdk.runs.join(thread, second)
    edit = sdk.threads.update_state(thread, {"log": ["edit"]})["checkpoint"]
    parts += read_until(stream, lambda part: part.event == "state_update")

    assert [part.data["run_id"] for part in parts[:-1]] == [first, first, dropped, dropped, second, second]
    assert parts[-1].data == {"thread_id": thread, "state": sdk.threads.get_state(thread, checkpoint=edit)}
    third = sdk.runs.create(thread, "flow", input={})["run_id"]
    rejoined = read_runs(sdk.threads.join_stream(thread, stream_mode=modes, last_event_id=parts[-2].id), 1)
    assert rejoined == [parts[-1], *read_until(stream, is_done)]
    assert rejoined[-1].data["run_id"] == third
    sdk.threads.delete(thread)
    assert [part.data["error"] for part in stream] == ["SessionNotFound"]


def test_a_threads_stream_refuses_what_it_cannot_give(stepwell, sdk, sdk_for, tenant, thread):
    strangers = [stepwell.key(tenant=tenant, user="eve"), stepwell.key(tenant="other", role="admin")]
    path = f"{stepwell.http}/threads/{thread}/stream"

    statuses = [httpx.get(path, headers={"x-api-key": one}).status_code for one in ("", *strangers)]

    assert statuses == [401, 404, 404]
    assert sdk.http.client.get(path, params={"stream_mode": "values"}).status_code == 422
    with contextlib.closing(sdk.threads.join_stream(thread, last_event_id="1724342400000-0")) as lost:
        assert next(lost)[:2] == ("gap", {"reason": "unknown_id"})
