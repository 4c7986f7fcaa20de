"""The protocol of `@langchain/react`, on the wire."""

import contextlib
from pathlib import Path

import httpx
import pytest

from stepwell import Client
from stepwell._wire.user_json import MAX_BYTES
from tests.front_ends.threads import Thread, data_of, say, status_of, until_end
from tests.support.checks import nonempty
from tests.support.deployments import InProcessDeployment

MINTED = "01a2c6d0-0000-7000-8000-000000000001"


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(Path(__file__).with_name("project") / "stepwell.toml", schedulers=2, auth=True) as one:
        yield one
        assert "Traceback" not in nonempty(one.log()), one.log()


@pytest.fixture(scope="module")
def http_for(stepwell):
    with contextlib.ExitStack() as stack:
        yield lambda key, scheduler=0: stack.enter_context(
            httpx.Client(base_url=stepwell.http_urls[scheduler], headers={"x-api-key": key}, timeout=60)
        )


@pytest.fixture(scope="module")
def http(stepwell, http_for):
    return http_for(stepwell.api_key)


@pytest.fixture
def thread(http):
    return Thread(http)


@pytest.fixture
def gate(tmp_path):
    yield (gate := tmp_path / "gate")
    gate.touch()


def halted_at(gate):
    return {"configurable": {"gate": str(gate)}}


def texts(events):
    return [message["content"] for message in data_of(events, "values")[-1]["messages"]]


def asked(events):
    return {one["interrupt_id"]: one["payload"] for one in data_of(events, "input.requested")}


def until_text(events, count=1):
    taken = []
    while sum("delta" in one["params"]["data"] for one in taken if one["method"] == "messages") < count:
        taken.append(next(events))
    return taken


def test_a_reply_streams_as_one_block(thread):
    thread.start("chat", say("count"))

    events = thread.replay()

    first, opening, *deltas, closing, last = data_of(events, "messages")
    assert (first["event"], first["role"], last["event"]) == ("message-start", "ai", "message-finish")
    assert "".join(one["delta"]["text"] for one in deltas) == "one two three"
    assert [opening["content"]["text"], closing["content"]["text"]] == ["", "one two three"]
    assert first["id"] == data_of(events, "values")[-1]["messages"][-1]["id"]
    assert [status_of(events[0]), status_of(events[-1])] == ["running", "completed"]


def test_another_scheduler_gives_the_same_events_under_any_filter(stepwell, http_for, thread, gate):
    thread.start("chat", say("delegate count"), config=halted_at(gate))
    with thread.events() as events:
        live = until_text(events, 2)
        gate.touch()
        live += until_end(events)
    elsewhere = Thread(http_for(stepwell.api_key, 1), thread.id)

    assert elsewhere.replay() == live
    assert elsewhere.replay(since=live[4]["seq"]) == live[5:]
    assert elsewhere.replay(channels=["lifecycle"]) == [one for one in live if one["method"] == "lifecycle"]
    assert elsewhere.replay(namespaces=[[]], depth=0) == [one for one in live if not one["params"]["namespace"]]
    assert len({one["event_id"] for one in live}) == len(live)


def test_one_stream_follows_run_after_run_and_a_new_one_begins_with_the_latest(thread):
    thread.start("chat", say("count"))
    with thread.events() as events:
        first = until_end(events)
        barrier = thread.start("chat", say("fail"))["meta"]["applied_through_seq"]
        second = until_end(events)

    order = [*(one["seq"] for one in first), barrier, *(one["seq"] for one in second)]
    assert order == sorted(set(order))
    assert data_of(second, "lifecycle")[-1] == {"event": "failed", "graph_name": "chat", "error": "it broke"}
    assert thread.replay() == second
    with thread.events(since=first[-2]["seq"]) as events:
        assert until_end(events) + until_end(events) == first[-1:] + second


def test_a_run_that_fails_before_its_first_step_is_the_latest_and_leaves_a_state_to_load(thread):
    thread.start("chat", say("count"))
    thread.replay()
    run = thread.start("chat", {"messages": 5})["result"]["run_id"]
    thread.http.get(f"/threads/{thread.id}/runs/{run}/join")

    assert status_of(thread.replay()[-1]) == "failed"
    state = thread.http.get(f"/threads/{thread.id}/state").raise_for_status().json()
    assert [message["content"] for message in state["values"]["messages"]] == ["count", "one two three"]


@pytest.mark.parametrize(
    ("response", "result"), [(True, "paid rent"), ({"decisions": [{"type": "reject"}]}, "rejected")]
)
def test_an_approval_is_an_interrupt_that_is_answered_once(thread, response, result):
    thread.start("chat", say("pay rent"))
    ((id, payload),) = asked(waiting := thread.replay()).items()

    answers = [thread.respond(id, response), thread.respond(id, response)]

    assert (status_of(waiting[-1]), payload["action_requests"][0]["args"]) == ("interrupted", {"what": "rent"})
    assert [one.get("error") for one in answers] == [None, "no_such_interrupt"]
    assert result in texts(thread.replay())[-1]


def test_an_approval_from_elsewhere_goes_on_in_the_stream(stepwell, thread):
    thread.start("chat", say("pay rent"))
    with thread.events() as events, Client(stepwell.address, stepwell.api_key) as approver:
        until_end(events)
        (call,) = (one for one in approver.approvals() if one.approval.session == thread.id)
        approver.run(call.run_id).approve(call.id)
        rest = until_end(events)

    assert data_of(rest, "tools")[-1]["output"]["content"] == "paid rent"


def test_several_interrupts_are_answered_together(thread):
    thread.start("form", say("hello"))
    questions = asked(events := thread.replay())

    thread.send("input.respond", responses=[{"interrupt_id": id, "response": f"my {q}"} for id, q in questions.items()])

    assert sorted(one["payload"]["asking"] for one in data_of(events, "custom")) == ["name", "town"]
    assert data_of(thread.replay(), "values")[-1]["answers"] == ["my name", "my town"]


def test_an_input_answers_an_open_question_unless_it_is_a_message(thread):
    thread.start("form", say("hello"))
    thread.replay()
    thread.start("form", say("never mind"))
    with thread.events() as events:
        while texts(again := until_end(events)) != ["hello", "never mind"]:
            pass
        thread.start("form", dict.fromkeys(asked(again), "secret"))

        assert data_of(until_end(events), "values")[-1]["answers"] == ["secret", "secret"]


def test_a_command_that_the_hook_sends_again_starts_one_run(thread):
    runs = [thread.start("chat", say("count", id=MINTED), id=id)["result"]["run_id"] for id in (1, 1, 2)]

    assert runs[0] == runs[1] != runs[2]


def test_a_subagent_has_a_namespace_and_a_lifecycle(thread):
    thread.start("chat", say("delegate count"))

    events = thread.replay()

    (below,) = {tuple(one["params"]["namespace"]) for one in events if one["method"] == "lifecycle"} - {()}
    assert [one["event"] for one in data_of(events, "lifecycle", below)] == ["started", "completed"]
    assert data_of(events, "messages", below)[-2]["content"]["text"] == "one two three"
    assert [one["event"] for one in data_of(events, "tools")] == ["tool-started", "tool-finished"]
    with thread.events(["values"], namespaces=[["tools"]]) as scoped:
        assert next(scoped)["params"]["namespace"] == [*below]


def test_replies_that_one_node_streams_at_once_are_told_apart(thread, gate):
    thread.start("choir", say("count"), config=halted_at(gate))
    with thread.events(["messages"]) as events:
        seen = until_text(events, 2)

    assert len(pairs := {(one["params"]["node"], one["params"]["data"]["message_id"]) for one in seen}) == 2
    assert {node for node, _ in pairs} == {"sing", "sing:2"}


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_reply_that_is_stopped_is_taken_back(thread, gate, action):
    run = thread.start("chat", say("count"), config=halted_at(gate))["result"]["run_id"]
    with thread.events() as events:
        id = data_of(until_text(events), "messages")[0]["id"]
        thread.http.post(f"/threads/{thread.id}/runs/{run}/cancel", params={"action": action}).raise_for_status()
        rest = until_end(events)

    assert data_of(rest, "messages")[-1]["code"] == "retracted"
    assert [state["messages"][-1]["id"] == id for state in data_of(rest, "values")[:2]] == [True, False]
    assert (texts(rest), status_of(rest[-1])) == (["count"], "interrupted")


def test_a_replay_ends_with_an_edit_that_came_after_the_run(thread):
    thread.start("chat", say("count"))
    thread.replay()
    thread.http.post(f"/threads/{thread.id}/state", json={"values": say("edited")}).raise_for_status()

    with thread.events() as events:
        until_end(events)

        assert texts([next(events)]) == ["count", "one two three", "edited"]


def test_a_stream_ends_with_an_error_when_its_thread_is_deleted(thread):
    thread.http.post("/threads", json={"thread_id": thread.id})
    with thread.events() as events:
        thread.http.delete(f"/threads/{thread.id}")

        assert [(one["type"], one["code"]) for one in events] == [("error", "SESSION_NOT_FOUND")]


def test_an_end_user_sees_the_conversation_alone_and_approves_nothing(stepwell, http_for):
    thread = Thread(http_for(stepwell.key(user="ann")))
    thread.start("chat", say("delegate count"))
    events = thread.replay()
    thread.start("chat", say("fail"))
    failed = thread.replay()
    thread.start("chat", say("pay rent"))
    (id,) = asked(thread.replay())

    assert texts(events)[-1] == "it said one two three"
    assert {one["method"] for one in events if one["params"]["namespace"]} == {"lifecycle", "messages"}
    assert "it broke" not in data_of(failed, "lifecycle")[-1]["error"]
    assert thread.respond(id, True)["error"] == "permission_denied"
    assert thread.send("run.start", assistant_id="chat", input=say("paid", type="ai")).status_code == 403


@pytest.mark.parametrize(
    ("who", "status"), [(None, 401), ({"tenant": "other", "role": "admin"}, 404), ({"user": "b"}, 404)]
)
def test_a_stranger_neither_reads_nor_answers(stepwell, http_for, who, status):
    anns = Thread(http_for(stepwell.key(user="ann")))
    anns.start("form", say("private"))
    before = anns.replay()
    stranger = Thread(http_for(stepwell.key(**who) if who else ""), anns.id)

    answers = [
        stranger.http.post(f"/threads/{anns.id}/stream/events", json={"channels": ["values"]}),
        stranger.send("input.respond", interrupt_id=min(asked(before)), response="forged"),
    ]
    stranger.send("run.start", assistant_id="form", input="forged")

    assert [(one.status_code, one.json()["type"]) for one in answers] == [(status, "error")] * 2
    assert anns.replay() == before


@pytest.mark.parametrize(
    ("method", "params", "code", "words"),
    [
        ("state.fork", {}, "unknown_command", "state.fork"),
        ("run.start", {}, "invalid_argument", "assistant_id is missing"),
        ("run.start", {"assistant_id": "nobody", "input": {}}, "invalid_argument", "nobody"),
        ("run.start", {"assistant_id": "chat", "langsmith_tracer": {}}, "invalid_argument", "langsmith_tracer"),
        ("run.start", {"assistant_id": "chat", "multitaskStrategy": "x"}, "invalid_argument", "enqueue"),
        ("input.respond", {"response": 1}, "invalid_argument", "interrupt_id"),
    ],
)
def test_a_bad_command_is_refused_by_its_id_and_stores_nothing(thread, method, params, code, words):
    answer = thread.send(method, 7, **params).json()

    assert (answer["type"], answer["id"], answer["error"]) == ("error", 7, code)
    assert words in answer["message"]
    assert thread.http.get(f"/threads/{thread.id}").status_code == 404


@pytest.mark.parametrize("route", ["commands", "stream/events"])
def test_a_malformed_or_oversized_body_gets_the_protocols_error(thread, route):
    thread.http.post("/threads", json={"thread_id": thread.id})
    bodies = [b"{", b"[]", b"{}", b"\xff", b'{"channels": ["x"]}', b'{"id": true, "method": "run.start"}']

    answers = [
        thread.http.post(f"/threads/{thread.id}/{route}", content=one) for one in [*bodies, b" " * (MAX_BYTES + 1)]
    ]

    assert [one.status_code for one in answers] == [400] * len(bodies) + [413]
    assert {(one.json()["type"], one.json()["id"], one.json()["error"]) for one in answers} == {
        ("error", None, "invalid_argument")
    }
