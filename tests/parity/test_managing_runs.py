"""Batches, cancelling many runs, rolling one back, deleting one, and durability."""

import uuid

import pytest

from tests.parity.test_differences import APPROVE, WEATHER

NOTHING = {"input": {"do": ""}}


def delayed(server, thread):
    return server.sdk.runs.create(thread, "config", **NOTHING, after_seconds=600)["run_id"]


def statuses(server, thread):
    return [run["status"] for run in server.sdk.runs.list(thread)]


def test_a_resume_has_a_uuid_of_its_own_which_its_checkpoints_hold(same):
    def script(server):
        server.sdk.runs.wait(thread := server.thread(), "reviewed", input=WEATHER)
        server.sdk.runs.wait(thread, "reviewed", command=APPROVE)
        ids = [str(uuid.UUID(run["run_id"])) for run in server.sdk.runs.list(thread)]
        return [ids.index(one["metadata"]["run_id"]) for one in server.sdk.threads.get_history(thread)]

    assert set(same(script)) == {0, 1}


def test_a_batch_starts_each_member_and_refuses_an_unknown_assistant(same):
    def script(server):
        member = {"assistant_id": "config", **NOTHING, "on_completion": "keep"}
        made = server.sdk.runs.create_batch([member | {"metadata": {"n": n}} for n in range(2)])
        saw = [server.sdk.runs.join(run["thread_id"], run["run_id"])["saw"]["metadata"]["n"] for run in made]
        refused = ([], [member, member | {"assistant_id": "nobody"}])
        return saw, [server.http.post("/runs/batch", json=body).status_code for body in refused]

    assert same(script) == [[0, 1], [422, 422]]


def test_many_are_cancelled_by_their_ids(same):
    def script(server):
        thread = server.thread()
        by_id = {"thread_id": thread, "run_ids": [delayed(server, thread), str(uuid.uuid4())]}
        bodies = by_id, by_id, {}, {"thread_id": thread}, {"thread_id": thread, "status": "all"}
        return [server.http.post("/runs/cancel", json=body).status_code for body in bodies], statuses(server, thread)

    assert same(script) == [[204, 404, 422, 422, 422], ["interrupted"]]


def test_a_rolled_back_run_is_gone_and_the_history_is_as_before(same):
    def script(server):
        server.sdk.runs.wait(thread := server.thread(), "openai", input={"messages": "say hi"})
        # Of the same graph, since LangGraph's server would go on reading the thread through the undone run's.
        undone = server.sdk.runs.create(thread, "openai", input={"messages": "say no"}, after_seconds=600)
        path = f"/threads/{thread}/runs/{undone['run_id']}"
        codes = server.http.post(f"{path}/cancel?action=rollback").status_code, server.http.get(path).status_code
        return codes, statuses(server, thread), server.sdk.threads.get_history(thread)

    assert same(script)[:2] == [[202, 404], ["success"]]


def test_a_deleted_run_is_gone_and_its_threads_values_stay(same):
    def script(server):
        server.sdk.runs.wait(thread := server.thread(), "openai", input={"messages": "say hi"})
        path = f"/threads/{thread}/runs/{server.sdk.runs.list(thread)[0]['run_id']}"
        codes = [server.http.request(method, path).status_code for method in ("DELETE", "DELETE", "GET")]
        return codes, statuses(server, thread), server.sdk.threads.get(thread)["values"]

    assert same(script)[:2] == [[204, 404, 404], []]


@pytest.mark.parametrize(("durability", "is_short"), [("async", False), ("exit", True)])
def test_durability_gives_the_same_history(same, durability, is_short):
    def script(server):
        thread = server.thread()
        for request in ({"input": {"messages": "say hi"}}, {"input": WEATHER}, {"command": APPROVE}):
            server.sdk.runs.wait(thread, "reviewed", durability=durability, **request)
        history = server.sdk.threads.get_history(thread, limit=100)
        return [
            [one["metadata"]["step"], one["next"], one["values"], bool(one["parent_checkpoint"])] for one in history
        ]

    assert (len(same(script)) == 3) == is_short
