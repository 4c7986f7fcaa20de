"""An imported thread reads as it did, and goes on from where it was. A later import adds what the source has gained."""

import contextlib
import json

import pytest
from langgraph.types import Command

from stepwell import Client
from stepwell.errors import SessionBusy, SessionNotFound
from stepwell_scheduler import plain
from stepwell_scheduler.storage.committer import Committer
from tests.importing import graphs
from tests.importing.conftest import on_both
from tests.importing.sources import saying


def as_json(value):
    return json.loads(plain.to_json(value))


def paused_run(client, thread):
    return client.run(client.session(thread.id).get().active_run_id)


def assert_reads_the_same(thread, client, sdk):
    expected, session = thread.history(), client.session(thread.id)
    history = sdk.threads.get_history(thread.id, limit=1000)

    assert [(one["checkpoint_id"], one["parent_checkpoint_id"], one["created_at"]) for one in history] == [
        (id_in(one.config), id_in(one.parent_config), one.created_at) for one in expected
    ]
    assert [(one["values"], one["next"], one["metadata"]) for one in history] == [
        (as_json(one.values), list(one.next), as_json(one.metadata) | {"thread_id": thread.id}) for one in expected
    ]
    assert [[(task["id"], task["result"]) for task in one["tasks"]] for one in history] == [
        [(task.id, as_json(task.result)) for task in one.tasks] for one in expected
    ]
    assert [(one["id"], one["value"]) for one in history[0]["interrupts"]] == [
        (one.id, as_json(one.value)) for one in expected[0].interrupts
    ]
    assert [one.id for one in session.history()] == [id_in(one.config) for one in expected]
    assert session.state().values == as_json(expected[0].values)


def id_in(config):
    return config and config["configurable"]["checkpoint_id"]


@on_both
def test_every_kind_of_thread_reads_as_in_its_source_and_nothing_runs(source, bring, client, sdk, monkeypatch):
    monkeypatch.setattr("stepwell._importing.threads._CHECKPOINTS_A_PAGE", 5)
    idle = [
        source.thread("chat", user_id="ann", plan="gold").run(*(saying(f"turn {n}") for n in range(4))),
        source.thread("delta").run(*({"log": [n]} for n in range(5))),
        source.thread("remembering").run(saying("hello"), saying("again")),
    ]
    interrupted = [
        source.thread("chat").run(saying("refund")),
        source.thread("nested").run({"log": []}),
        source.thread("fanning").run({"log": ["tea", "milk"]}),
        source.thread("basket").run({"items": []}),
        source.thread("essay").run("owls"),
        source.thread("stopping", region="north").run({"log": []}),
    ]
    edited = idle[0]
    edited.graph.update_state(edited.history()[6].config, saying("a branch"), as_node="model")
    calls = graphs.CALLS.copy()

    assert bring() == ["Threads: 9 imported."]

    assert calls == graphs.CALLS
    assert [sdk.threads.get(one.id)["status"] for one in idle + interrupted] == ["idle"] * 3 + ["interrupted"] * 6
    for thread in idle + interrupted:
        assert_reads_the_same(thread, client, sdk)
    assert client.session(edited.id).get().user == "ann"
    assert bring() == ["Threads: 9 unchanged."]


@on_both
def test_a_thread_takes_a_new_message(source, bring, client, sdk):
    chat, delta = source.thread("chat").run(saying("one")), source.thread("delta").run({"log": [1]}, {"log": [2]})
    bring()

    answered = client.submit("chat", saying("two"), session=chat.id).wait(30)

    assert answered.output["messages"][-1]["content"] == "3 messages, ending in two"
    assert sdk.runs.wait(delta.id, "delta", input={"log": [3]}) == delta.run({"log": [3]}).state().values


@pytest.mark.parametrize(("source", "agent"), [("postgresql", "chat"), ("sqlite", "remembering")], indirect=["source"])
def test_an_interrupted_tool_is_resumed_by_command_sdk_and_http(source, bring, cli, client, sdk, agent):
    threads = by_command, by_sdk, by_http = [source.thread(agent).run(saying("refund")) for _ in range(3)]
    bring()

    assert cli("runs", "resume", paused_run(client, by_command).id, "yes").status == 0
    (run := paused_run(client, by_sdk)).resume("yes")
    assert run.wait(30).state == "SUCCEEDED"
    sdk.runs.wait(by_http.id, agent, command={"resume": "yes"})

    for thread in threads:
        messages = client.session(thread.id).state().values["messages"]
        assert messages[-1]["content"] == "3 messages, ending in refund of 7: yes"
        assert (thread.calls("model"), thread.calls("refund")) == (2, 1)
        assert sdk.threads.get(thread.id)["status"] == "idle"


@on_both
def test_a_second_question_in_a_subgraph_is_answered_and_no_finished_task_runs_again(source, bring, sdk):
    thread = source.thread("nested").run({"log": []}, Command(resume="one"))
    bring()

    (task,) = [one for one in sdk.threads.get_state(thread.id, subgraphs=True)["tasks"] if one["name"] == "inner"]
    assert task["state"]["values"] == {"log": ["prepare"]}
    assert sdk.runs.wait(thread.id, "nested", command={"resume": "two"}) == {"log": ["prepare", "one two", "sibling"]}
    assert (thread.calls("prepare"), thread.calls("sibling")) == (1, 1)


@on_both
def test_a_delta_channel_keeps_the_order_of_a_step_that_two_runtimes_share(source, bring, client, sdk):
    thread = source.thread("delta").run({"log": ["ask"]})
    bring()

    expected = {"log": ["ask", "a", "yes", "y", "z"]}
    assert sdk.runs.wait(thread.id, "delta", command={"resume": "yes"}) == expected
    assert client.session(thread.id).state().values == expected


def test_tasks_sends_classes_and_breakpoints_are_resumed(source, bring, client):
    essay = source.thread("essay").run("owls", Command(resume="good"))
    fanning = source.thread("fanning").run({"log": ["tea", "milk"]})
    basket = source.thread("basket").run({"items": []})
    stopping = source.thread("stopping", region="north").run({"log": []})
    bring()
    runs = [paused_run(client, one) for one in (essay, fanning, basket, stopping)]

    runs[0].resume("sure")
    runs[1].resume(answers={one.id: one.value.upper() for one in runs[1].get().interrupts})
    runs[2].resume("paid")
    runs[3].resume()

    outputs = [run.wait(30).output for run in runs]
    assert (outputs[0], essay.calls("draft")) == ("on owls: good sure", 1)
    assert outputs[1]["log"][2:] == ["tea TEA", "milk MILK"]
    assert outputs[2]["receipt"] == "paid lamp 30"
    assert outputs[3] == {"log": ["north"]}


def test_a_class_that_is_missing_during_the_import_is_not_lost(source, bring, client, monkeypatch):
    thread = source.thread("basket").run({"items": []})
    with monkeypatch.context() as patch:
        patch.delattr(graphs, "Item")
        bring()

    (run := paused_run(client, thread)).resume("paid")

    assert run.wait(30).output["receipt"] == "paid lamp 30"
    assert isinstance(thread.state().values["best"], graphs.Item)


def test_a_thread_that_failed_goes_on_with_no_input(source, bring, sdk):
    thread = source.thread("flaky")
    with pytest.raises(RuntimeError):
        thread.run({"log": []})
    bring()

    assert "out of order" in sdk.threads.get_state(thread.id)["tasks"][0]["error"]
    assert sdk.runs.wait(thread.id, "flaky", input=None) == {"log": ["nowhere", "sibling"]}


def test_an_imported_thread_is_rolled_back_and_forked(source, bring, client):
    thread = source.thread("chat", user_id="ann").run(saying("one"), saying("two"))
    bring()
    session, first_turn = client.session(thread.id), id_in(thread.history()[3].config)

    assert len(session.fork().state().values["messages"]) == 4
    assert len(session.rollback(first_turn).values["messages"]) == 2
    assert session.get().attributes["user_id"].value == "ann"


def test_the_owner_reaches_its_thread_and_only_the_attributes_that_were_asked_for(source, bring, stepwell):
    thread = source.thread("chat", user_id="ann", plan="gold", api_key="hush").run(saying("refund"))
    bring("--tenant", "acme", "--attribute", "plan")

    with Client(stepwell.address, stepwell.key(tenant="acme", user="ann")) as ann:
        attributes = ann.session(thread.id).get().attributes
        (run := paused_run(ann, thread)).resume("yes")
        assert run.wait(30).state == "SUCCEEDED"
    assert {name: one.value for name, one in attributes.items()} == {"user_id": "ann", "plan": "gold"}
    with Client(stepwell.address, stepwell.key(tenant="acme", user="bob")) as bob:
        for stranger in (bob, stepwell.client):
            with pytest.raises(SessionNotFound):
                stranger.session(thread.id).get()


@on_both
def test_a_later_import_adds_what_the_source_has_gained(source, bring, client, sdk):
    talked, asked, answered = (source.thread("chat").run(saying(text)) for text in ("one", "one", "refund"))
    asked_again = source.thread("nested").run({"log": []})
    source.thread("chat").run(saying("left alone"))
    bring()
    talked.run(saying("two"))
    asked.run(saying("refund"))
    answered.run(Command(resume="no"))
    asked_again.run(Command(resume="one"))
    threads = [talked, asked, answered, asked_again, source.thread("chat").run(saying("new"))]

    assert bring() == ["Threads: 1 imported, 4 updated, 1 unchanged."]

    for thread in threads:
        assert_reads_the_same(thread, client, sdk)
    assert [sdk.threads.get(one.id)["status"] for one in threads] == ["idle", "interrupted"] * 2 + ["idle"]
    assert bring() == ["Threads: 6 unchanged."]
    assert "one two" in sdk.runs.wait(asked_again.id, "nested", command={"resume": "two"})["log"]
    answered.run(saying("thanks"))
    assert bring()[-1] == "Threads: 1 updated, 4 unchanged, 1 moved on."


def test_a_session_that_has_moved_on_is_named_and_left_alone(source, bring, client, sdk):
    talked, edited = (source.thread("chat").run(saying("one")) for _ in range(2))
    half_answered = source.thread("nested").run({"log": []})
    threads = [talked, edited, half_answered]
    bring()
    client.submit("chat", saying("here"), session=talked.id).wait(30)
    client.session(edited.id).update_state(saying("edited"))
    sdk.runs.wait(half_answered.id, "nested", command={"resume": "here"})
    before = [sdk.threads.get_history(one.id) for one in threads]

    *named, summary = bring()
    assert sorted(line.partition(": it")[0] for line in named) == sorted(f"moved on: thread {t.id!r}" for t in threads)
    assert summary == "Threads: 3 moved on."

    talked.run(saying("there"))
    edited.run(saying("there"))
    half_answered.run(Command(resume="there"))
    *named, summary = map(json.loads, bring("--json", status=1))
    assert {one["name"]: one["outcome"] for one in named} == {one.id: "diverged" for one in threads}
    assert summary == {"kind": "thread", "counts": {"diverged": 3}}
    assert [sdk.threads.get_history(one.id) for one in threads] == before


def test_a_session_with_the_same_id_is_filled_only_if_it_is_blank_and_no_other_users(source, bring, client, sdk):
    blank, bobs, used, replaced = (source.thread("chat", user_id="ann").run(saying("one")) for _ in range(4))
    sdk.threads.create(thread_id=blank.id, metadata={"title": "Kept"})
    sdk.threads.create(thread_id=bobs.id, metadata={"user_id": "bob", "stepwell_importing": True})
    client.submit("chat", saying("here"), session=used.id).wait(30)

    assert bring(status=1)[-1] == "Threads: 2 imported, 2 diverged."

    assert_reads_the_same(blank, client, sdk)
    assert (sdk.threads.get(blank.id)["metadata"]["title"], client.session(blank.id).get().user) == ("Kept", "ann")
    assert client.session(bobs.id).state().values == {}
    source.saver.delete_thread(replaced.id)
    replaced.run(saying("another conversation"))
    assert bring(status=1)[-1] == "Threads: 1 unchanged, 3 diverged."


@contextlib.contextmanager
def cut_off_at(number):
    """Makes the scheduler stop importing at its commit with this number, as if it had died there."""
    land, landed = Committer._land, []

    async def land_until(self, request):
        if len(landed) == number:
            raise ConnectionAbortedError
        landed.append(await land(self, request))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Committer, "_land", land_until)
        patch.setattr("stepwell_scheduler.app.importing.target._RECORDS_A_COMMIT", 4)
        patch.setattr("stepwell_scheduler.app.importing.target._LEASE_MS", 200)
        yield


@pytest.mark.parametrize(("is_update", "commit"), [(False, 1), (False, 2), (False, 3), (True, 2)])
def test_an_import_that_is_cut_off_leaves_nothing_usable_and_is_finished_by_the_next(
    source, bring, client, sdk, is_update, commit
):
    thread = source.thread("chat").run(saying("one"))
    session = client.session(thread.id)
    if is_update:
        bring()
    thread.run(saying("refund"))
    with cut_off_at(commit):
        bring(status=1)

    assert sdk.threads.get(thread.id)["status"] == "busy"
    for use in (session.state, session.fork, lambda: list(session.history())):
        with pytest.raises(SessionBusy, match="partly imported"):
            use()
    with pytest.raises(Exception, match="partly imported"):
        sdk.runs.wait(thread.id, "chat", input=saying("hello?"))
    assert thread.calls("model") == 2

    bring()

    assert_reads_the_same(thread, client, sdk)
    assert session.get().attributes == {}
    assert sdk.runs.wait(thread.id, "chat", command={"resume": "yes"})["messages"][-1]["content"].endswith("7: yes")
