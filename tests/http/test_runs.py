import json

import httpx
import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError

from stepwell._wire.segment_ids import segment_id
from stepwell.errors import NotReplayable
from tests.http.conftest import say, texts
from tests.support.waiting import until


def status(sdk, run):
    return sdk.runs.get(run["thread_id"], run["run_id"])["status"]


def held(sdk, thread, gate, **input):
    """A run that has got as far as its last node."""
    run = sdk.runs.create(thread, "flow", input={"gate": str(gate), **input})
    until(lambda: sdk.threads.get_state(thread)["next"] == ["last"])
    return run


def test_a_background_run_can_be_read_listed_and_joined(sdk, thread, gate):
    run = sdk.runs.create(thread, "flow", input={"gate": str(gate)}, metadata={"ticket": 7})
    until(lambda: status(sdk, run) == "running")
    assert sdk.threads.get(thread)["status"] == "busy"
    gate.touch()

    assert sdk.runs.join(thread, run["run_id"])["log"] == ["first", "last"]
    (listed,) = sdk.runs.list(thread)
    assert (listed["status"], listed["metadata"], listed["assistant_id"]) == (
        "success",
        {"ticket": 7},
        sdk.assistants.get("flow")["assistant_id"],
    )
    assert listed["created_at"] < listed["updated_at"]
    assert sdk.runs.list(thread, status="error") == []
    assert sdk.threads.get_state(thread)["metadata"]["ticket"] == 7


def test_a_run_with_no_thread_leaves_none_in_sight_unless_it_is_kept(sdk):
    assert sdk.runs.wait(None, "sum", input=[1, 2, 3]) == 12
    assert sdk.threads.search() == []

    sdk.runs.wait(None, "flow", input={}, on_completion="keep")
    assert [one["values"]["log"] for one in sdk.threads.search()] == [["first", "last"]]


def test_a_missing_thread_is_made_only_on_request(sdk):
    with pytest.raises(NotFoundError):
        sdk.runs.create("a/b c", "flow", input={})

    run = sdk.runs.create("a/b c", "flow", input={}, if_not_exists="create")
    assert sdk.runs.join("a/b c", run["run_id"])["log"] == ["first", "last"]


def test_a_resume_is_a_new_run_here_and_a_segment_over_grpc(sdk, grpc, thread):
    (asked,) = sdk.runs.wait(thread, "flow", input={"mode": "ask"})["__interrupt__"]
    state, whole = sdk.threads.get_state(thread), sdk.threads.get(thread)
    assert asked["value"] == {"sure": "?"}
    assert state["interrupts"] == state["tasks"][0]["interrupts"] == [asked]
    assert (whole["status"], whole["interrupts"]) == ("interrupted", {state["tasks"][0]["id"]: [asked]})

    options = {"config": {"configurable": {"mood": "calm"}}, "context": {"tone": "dry"}, "metadata": {"by": "ann"}}
    done = sdk.runs.wait(thread, "flow", command={"resume": {asked["id"]: "yes"}}, **options)

    assert done["log"] == ["first", "yes", "calm", "dry"]
    (run,) = grpc.runs(session=thread)
    assert [(one["run_id"], one["status"], one["metadata"]) for one in sdk.runs.list(thread)] == [
        (segment_id(run.id, 2), "success", {"by": "ann"}),
        (run.id, "interrupted", {}),
    ]
    assert sdk.runs.join(thread, run.id) == {"log": ["first"], "mode": "ask", "__interrupt__": [asked]}
    with pytest.raises(ConflictError, match="no interrupt to resume"):
        sdk.runs.create(thread, "flow", command={"resume": "again"})


def test_a_run_that_came_by_grpc_can_be_answered_here(sdk, grpc):
    run = grpc.submit("flow", {"mode": "ask"})
    run.wait(60)

    parts = list(sdk.runs.join_stream(run.session, run.id))

    assert (parts[-2].data["log"], parts[-2].data["__interrupt__"][0]["value"]) == (["first"], {"sure": "?"})
    assert sdk.runs.wait(run.session, "flow", command={"resume": False})["log"] == ["first", False]
    assert run.get().state == "SUCCEEDED"


@pytest.mark.parametrize("strategy", ["enqueue", "reject", "interrupt", "rollback"])
def test_new_input_drops_an_interrupt_and_answers_its_open_call(sdk, thread, strategy):
    sdk.runs.wait(thread, "chat", input=say("ask sure?"))

    values = sdk.runs.wait(thread, "chat", input=say("never mind"), multitask_strategy=strategy)

    assert [message["type"] for message in values["messages"]] == ["human", "ai", "tool", "human", "ai"]
    assert texts(values)[2].startswith("Not run")
    assert sdk.threads.get(thread)["status"] == "idle"


def test_a_run_that_waits_in_line_is_not_stuck_behind_a_later_interrupt(sdk, thread, gate):
    asking = held(sdk, thread, gate, mode="ask")
    waiting = sdk.runs.create(thread, "flow", input={"mode": ""})
    with pytest.raises(ConflictError, match="busy"):
        sdk.runs.create(thread, "flow", input={}, multitask_strategy="reject")
    gate.touch()

    assert sdk.runs.join(thread, waiting["run_id"])["log"] == ["first", "first", "last"]
    assert status(sdk, asking) == "interrupted"


@pytest.mark.parametrize(("strategy", "before"), [("interrupt", ["first"]), ("rollback", [])])
def test_a_run_can_replace_one_that_is_under_way(sdk, thread, gate, strategy, before):
    replaced = held(sdk, thread, gate)

    values = sdk.runs.wait(thread, "flow", input={"gate": ""}, multitask_strategy=strategy)

    assert (values["log"], status(sdk, replaced)) == ([*before, "first", "last"], "interrupted")


def test_a_cancelled_run_can_be_continued_with_no_input(sdk, thread, gate):
    run = held(sdk, thread, gate)
    sdk.runs.cancel(thread, run["run_id"], wait=True)
    assert sdk.runs.join(thread, run["run_id"])["__error__"]["error"] == "Cancelled"
    gate.touch()

    assert sdk.runs.wait(thread, "flow")["log"] == ["first", "last"]


def test_cancelling_a_run_that_has_ended_spares_its_interrupt(sdk, thread):
    run = sdk.runs.create(thread, "flow", input={"mode": "ask"})
    sdk.runs.join(thread, run["run_id"])

    sdk.runs.cancel(thread, run["run_id"], wait=True)

    assert sdk.runs.wait(thread, "flow", command={"resume": "yes"})["log"] == ["first", "yes"]


def test_a_failure_is_reported_and_no_input_retries_it(sdk, thread):
    failure = list(sdk.runs.stream(thread, "flow", input={"mode": "fail"}))[-1]
    assert (failure.event, failure.data) == ("error", {"error": "ValueError", "message": "it broke"})
    assert sdk.threads.get(thread)["status"] == "error"
    assert "it broke" in sdk.threads.get_state(thread)["tasks"][0]["error"]

    assert sdk.runs.wait(thread, "flow", config={"configurable": {"mended": True}})["log"] == ["first", "last"]
    later, earlier = sdk.runs.list(thread)
    assert (later["status"], earlier["status"]) == ("success", "error")
    assert sdk.runs.join(thread, earlier["run_id"]) == {"__error__": failure.data}


def test_breakpoints_last_for_one_run(sdk, thread):
    assert sdk.runs.wait(thread, "flow", input={}, interrupt_after=["first"]) == {"log": ["first"]}
    assert list(sdk.runs.stream(thread, "flow", interrupt_before="*", stream_mode="updates"))[-2].data == {
        "__interrupt__": []
    }
    assert sdk.threads.get_state(thread)["next"] == ["last"]
    sdk.threads.update_state(thread, {"log": ["edited"]})

    assert sdk.runs.wait(thread, "flow")["log"] == ["first", "edited", "last"]


def test_an_edit_can_stand_in_for_the_node_that_asked(sdk, thread):
    sdk.runs.wait(thread, "flow", input={"mode": "nested"})
    sdk.threads.update_state(thread, {"log": ["edited"]})
    assert len(sdk.threads.get_state(thread)["interrupts"]) == 1

    made = sdk.threads.update_state(thread, {"mode": ""}, as_node="middle")

    state, before = sdk.threads.get_history(thread, limit=2)
    assert (state["next"], state["interrupts"], sdk.threads.get(thread)["interrupts"]) == (["last"], [], {})
    assert (state["checkpoint_id"], state["parent_checkpoint_id"]) == (made["checkpoint_id"], before["checkpoint_id"])
    assert sdk.runs.wait(thread, "flow")["log"] == ["first", "edited", "last"]


def test_an_edit_that_ends_the_graph_leaves_the_thread_idle(sdk, thread):
    sdk.runs.wait(thread, "flow", input={"mode": "ask"})

    sdk.threads.update_state(thread, None, as_node="__end__")

    assert sdk.threads.get(thread)["status"] == "idle"
    assert sdk.runs.wait(thread, "flow", input={"mode": ""})["log"] == ["first", "first", "last"]


def test_a_run_that_a_command_steered_gives_no_recording(sdk, grpc, thread):
    sdk.runs.wait(thread, "flow", input={"mode": "ask"})
    sdk.runs.wait(thread, "flow", command={"resume": "yes", "update": {"log": ["note"]}})

    with pytest.raises(NotReplayable, match="command's update"):
        grpc.run(sdk.runs.list(thread)[-1]["run_id"]).recording()


def test_a_command_updates_the_state_and_goes_to_nodes(sdk, thread):
    sdk.runs.wait(thread, "flow", input={"mode": "ask"})

    resumed = sdk.runs.wait(thread, "flow", command={"resume": "yes", "update": {"log": ["note"]}})
    moved = sdk.runs.wait(thread, "flow", command={"goto": "last", "update": {"mode": ""}})
    sent = sdk.runs.wait(thread, "flow", command={"goto": [{"node": "last", "input": {"mode": "ask"}}]})

    assert resumed["log"] == ["first", "note", "yes"]
    assert moved["log"] == ["first", "note", "yes", "last"]
    assert sent["__interrupt__"][0]["value"] == {"sure": "?"}
    assert sdk.runs.wait(thread, "flow", command={"resume": "so"})["log"] == [*moved["log"], "so"]


def test_approvals_are_one_interrupt_that_a_resume_decides(sdk, grpc, thread):
    sdk.runs.wait(thread, "chat", input=say("pay 1"))
    (asked,) = sdk.threads.get_state(thread)["tasks"][0]["interrupts"]
    assert [(one["name"], one["args"]) for one in asked["value"]["action_requests"]] == [("pay", {"what": "1"})]
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"what": "2"}}}
    with pytest.raises(UnprocessableEntityError, match="one decision for each"):
        sdk.runs.create(thread, "chat", command={"resume": {"decisions": [edit, edit]}})

    edited = sdk.runs.wait(thread, "chat", command={"resume": {asked["id"]: {"decisions": [edit]}}})
    sdk.runs.wait(thread, "chat", input=say("pay 3"))
    with pytest.raises(UnprocessableEntityError, match="no interrupt"):
        sdk.runs.create(thread, "chat", command={"resume": {asked["id"]: True}})
    refusal = {"decisions": [{"type": "reject", "message": "too much"}]}
    refused = sdk.runs.wait(thread, "chat", command={"resume": refusal})

    assert texts(edited)[-1] == "paid 2"
    assert "too much" in texts(refused)[-1]
    assert list(grpc.approvals()) == []


def test_parallel_calls_are_all_approved(sdk, thread):
    values = sdk.runs.wait(thread, "chat", input=say("pay 1,pay 2"))
    while "__interrupt__" in values:
        values = sdk.runs.wait(thread, "chat", command={"resume": True})

    assert texts(values)[2:4] == ["paid 1", "paid 2"]


def test_going_back_past_a_write_needs_an_acknowledgement(sdk, thread, tmp_path):
    sent = tmp_path / "sent"
    sdk.runs.wait(thread, "chat", input=say(f"mail {sent}"))
    (before,) = (one["checkpoint"] for one in sdk.threads.get_history(thread) if one["next"] == ["tools"])
    sdk.runs.wait(thread, "chat", input=say("ask sure?"))
    sdk.threads.update(thread, metadata={"title": "Mail"})

    with pytest.raises(ConflictError, match=r"acknowledge: \w+ \(mail\)") as refusal:
        sdk.runs.create(thread, "chat", checkpoint=before)
    with pytest.raises(ConflictError, match="acknowledge"):
        sdk.threads.update_state(thread, say("edit"), checkpoint=before)
    assert (sent.read_text(), sdk.threads.get(thread)["status"]) == ("sent\n", "interrupted")

    known = {"configurable": {"acknowledged_call_ids": [refusal.value.message.split()[-2]]}}
    assert len(sdk.runs.wait(thread, "chat", checkpoint=before, config=known)["messages"]) == 4
    assert sent.read_text() == "sent\n" * 2
    (fork,) = sdk.threads.get_history(thread, metadata={"source": "fork"})
    assert fork["parent_checkpoint"]["checkpoint_id"] == before["checkpoint_id"]
    assert sdk.threads.get(thread)["metadata"]["title"] == "Mail"


def test_a_run_can_be_delayed(sdk, grpc, thread):
    run = sdk.runs.create(thread, "flow", input={}, after_seconds=600)

    stored = grpc.run(run["run_id"]).get()
    assert (run["status"], (stored.start_time - stored.create_time).seconds) == ("pending", 600)


def test_what_cannot_be_honoured_is_refused_by_name_and_starts_nothing(sdk, thread):
    refused = {
        "feedback_keys": {"feedback_keys": ["thumbs"]},
        "langsmith_tracer": {"langsmith_tracing": {"project_name": "p"}},
        "stream_mode='lifecycle'": {"stream_mode": ["values", "lifecycle"]},
        "durability='never'": {"durability": "never"},
        "on_completion='delete'": {"on_completion": "delete"},
        "command.graph": {"input": None, "command": {"graph": "__parent__"}},
        "config.callbacks": {"config": {"callbacks": []}},
        "checkpoint_ns": {"checkpoint": {"checkpoint_ns": "middle:1"}},
        "'namespace'": {"params": {"namespace": "middle"}},
        "no node 'frist'": {"interrupt_before": ["frist"]},
        "no key 'lgo'": {"input": None, "command": {"update": {"lgo": []}}},
        "not both": {"input": {"log": ["x"]}, "command": {"resume": 1}},
        "no state to continue": {"input": None},
    }
    for name, options in refused.items():
        with pytest.raises(UnprocessableEntityError, match=name):
            list(sdk.runs.stream(thread, "flow", **{"input": {}} | options))
    with pytest.raises(NotFoundError, match="does not support POST /runs/unheard-of"):
        sdk.http.post("/runs/unheard-of", json={})
    with pytest.raises(NotFoundError, match="serves: boss, chat, delta, desk, flow, sum"):
        sdk.runs.create(thread, "nobody", input={})

    assert sdk.runs.list(thread) == []


def test_a_body_is_bounded_and_must_be_json(stepwell, key):
    def post(content):
        response = httpx.post(f"{stepwell.http}/threads", content=content, headers={"x-api-key": key}, timeout=60)
        return response.status_code, response.json().get("detail", "").partition(";")[0]

    too_large = 413, "the body is over the limit of 16,777,216 bytes"
    assert post(b" " * (16 * 2**20 + 1)) == post(iter([b" " * 2**20] * 17)) == too_large
    assert post(b"[" * 5000)[0] == 413
    assert post(b"[]") == (422, "the body must be a JSON object")
    assert post("{}".encode("utf-16")) == (422, "the body is not UTF-8 text")
    assert post(json.dumps({"metadata": 1})) == (422, "metadata: it should be a valid dictionary")
    assert post("\ufeff{}\r\n".encode())[0] == 200
