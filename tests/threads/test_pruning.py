"""Pruning a thread, by a request or by its TTL, and measuring it."""

import pytest

from stepwell.errors import (
    CheckpointNotFound,
    InvalidArgument,
    PermissionDenied,
    SessionBusy,
    SessionNotFound,
    WritesNotAcknowledged,
)
from tests.end_users.conftest import say
from tests.support.waiting import until


def run(caller, agent, session, input, state="SUCCEEDED", **options):
    handle = caller.grpc.submit(agent, input, session=session, **options)
    ended = handle.wait(60)
    assert ended.state == state, ended.error
    return handle


def write(caller, session, turns):
    for turn in turns:
        run(caller, "notebook", session, {"often": [turn]})
    return caller.grpc.session(session)


def paid(stepwell, order):
    return stepwell.ledger.read_text().splitlines().count(order)


def test_keeping_the_latest_leaves_one_checkpoint_and_the_conversation_goes_on(backend):
    thread = backend.thread("chat", "One.", "Two.")
    before, size = backend.sdk.threads.get(thread), backend.grpc.session(thread).get().checkpoint_bytes

    assert backend.sdk.threads.prune([thread, thread, "missing"], strategy="keep_latest") == {"pruned_count": 1}

    assert len(backend.sdk.threads.get_history(thread)) == 1
    assert backend.sdk.threads.get(thread) == before
    assert backend.grpc.session(thread).get().checkpoint_bytes < size / 2
    assert [one.state for one in backend.grpc.runs(session=thread)] == ["SUCCEEDED"] * 2
    assert [backend.grpc.run(one.id).get().state for one in backend.grpc.runs(session=thread)] == ["SUCCEEDED"] * 2
    assert backend.sdk.threads.count(values={"messages": [{"content": "One."}]}) == 1
    assert len(backend.sdk.runs.wait(thread, "chat", input=say("Three."))["messages"]) == 6


@pytest.mark.slow
def test_delta_channels_and_a_subgraphs_memory_are_whole_after_each_pruning(backend):
    dropped = 0
    for turn in range(9):
        whole, pruned = write(backend, "whole", [turn]), write(backend, "pruned", [turn])
        dropped += pruned.prune()
        assert pruned.state().values == whole.state().values

    copy = write(backend, pruned.fork().id, ["last"])

    assert copy.state().values == write(backend, "whole", ["last"]).state().values
    assert copy.state().values["visits"] == 10
    assert dropped > 0
    assert pruned.storage().checkpoints.count < whole.storage().checkpoints.count / 2


@pytest.mark.slow
def test_a_checkpoint_that_stays_has_its_old_state_or_is_refused(backend):
    session = write(backend, "s", range(10))
    before = {one.id: session.state(one.id).values for one in session.history()}

    session.prune()

    after, refused = {}, []
    for checkpoint in session.history():
        try:
            after[checkpoint.id] = session.state(checkpoint.id).values
        except CheckpointNotFound:
            refused.append(checkpoint.id)
    assert after == {id: before[id] for id in after} != {}
    with pytest.raises(CheckpointNotFound, match="was pruned"):
        session.rollback(refused[0])


@pytest.mark.slow
def test_the_http_api_and_earlier_outputs_show_no_state_that_has_lost_a_part(backend, id):
    runs = [run(backend, "notebook", id, {"often": [turn]}) for turn in range(10)]
    outputs = [one.get().output for one in runs]
    before = {one["checkpoint_id"]: one["values"] for one in backend.sdk.threads.get_history(id, limit=100)}

    backend.grpc.session(id).prune()

    after = {one["checkpoint_id"]: one["values"] for one in backend.sdk.threads.get_history(id, limit=100)}
    assert after == {one: before[one] for one in after} != {}
    partial = {one.id for one in backend.grpc.session(id).history()} - after.keys()
    assert {backend.http.get(f"/threads/{id}/state/{one}").status_code for one in partial} == {404}
    assert all(one.get().output in (None, output) for one, output in zip(runs, outputs, strict=True))


def test_delta_channels_that_supersteps_and_edits_wrote_outlast_a_pruning(backend):
    session = backend.grpc.session("s")
    session.create(agent="notebook", supersteps=[[{"values": {"often": [n]}, "as_node": "scribble"}] for n in (1, 2)])
    session.prune()
    assert session.state().values["often"] == [1, 2]

    write(backend, "s", [3])
    before = session.update_state({"seldom": [4]}, as_node="scribble").values
    session.prune()

    assert session.state().values == before


def test_a_failed_run_is_retried_after_a_pruning_and_repeats_no_write(stepwell, backend, id):
    run(backend, "payer", id, {"orders": ["first"]})
    failed = run(backend, "payer", id, {"orders": [order := f"broken-{id}"]}, "FAILED")
    session = backend.grpc.session(id)

    assert session.prune() > 0

    with pytest.raises(WritesNotAcknowledged, match="pay"):
        session.rollback(list(session.history())[-1].id)
    stepwell.ledger.with_name(order).touch()
    failed.retry()
    assert failed.wait(60).output == {"orders": ["first", order]}
    assert paid(stepwell, order) == 1


def test_a_failed_run_can_still_be_undone_after_a_pruning(stepwell, backend, id):
    run(backend, "payer", id, {"orders": ["first"]})
    failed = run(backend, "payer", id, {"orders": [order := f"broken-asking-{id}"]}, "FAILED")
    backend.grpc.session(id).prune()
    stepwell.ledger.with_name(order).touch()
    failed.retry()
    assert failed.wait(60).state == "PAUSED"

    undoing = run(backend, "payer", id, {"orders": ["free"]}, if_busy="rollback")

    assert undoing.get().output == {"orders": ["first", "free"]}


def test_an_edit_in_a_failed_runs_pause_is_not_taken_for_the_state_before_the_run(stepwell, backend, id):
    run(backend, "payer", id, {"orders": ["first"]})
    failing, session = run(backend, "payer", id, {"orders": ["asking"]}, "PAUSED"), backend.grpc.session(id)
    paid_for = [call.id for call in session.state().later_writes]
    session.update_state({"orders": [order := f"broken-asking-asking-{id}"]}, as_node="__start__", acknowledge=paid_for)
    failing.resume(True)
    assert failing.wait(60).state == "FAILED"
    session.prune()
    stepwell.ledger.with_name(order).touch()
    failing.retry()
    assert failing.wait(60).state == "PAUSED"

    failing.cancel(rollback=True)

    assert session.state().values == {"orders": ["first"]}


def test_a_cancelled_runs_write_is_still_guarded_after_a_pruning(stepwell, backend, id):
    run(backend, "payer", id, {"orders": [order := f"asking-{id}"]}, "PAUSED").cancel()
    session = backend.grpc.session(id)

    assert session.prune() > 0

    with pytest.raises(WritesNotAcknowledged, match="pay"):
        session.fork()
    with pytest.raises(InvalidArgument, match="null input"):
        backend.grpc.submit("payer", None, session=id)
    assert paid(stepwell, order) == 1


def test_a_write_that_the_graph_has_forgotten_is_not_repeated_after_a_pruning(stepwell, backend, id):
    run(backend, "payer", id, {"orders": ["first"]})
    run(backend, "payer", id, {"orders": [order := f"asking-{id}"]}, "PAUSED")
    run(backend, "payer", id, {"orders": ["free"]}, if_busy="rollback")

    backend.grpc.session(id).prune()

    again = run(backend, "payer", id, {"orders": [order]}, "PAUSED")
    assert (again.get().reason, paid(stepwell, order)) == ("APPROVAL", 1)


def test_a_thread_with_a_paused_run_is_not_pruned(backend):
    thread = backend.thread("chat", "One.", "Ask.")
    history = backend.sdk.threads.get_history(thread)

    assert backend.sdk.threads.prune([thread], strategy="keep_latest") == {"pruned_count": 0}
    with pytest.raises(SessionBusy):
        backend.grpc.session(thread).prune()

    assert backend.sdk.threads.get_history(thread) == history


@pytest.mark.parametrize("strategy", ["delete", "keep_latest"])
def test_only_the_callers_own_threads_are_pruned(stepwell, caller, ann, strategy):
    bob = caller(stepwell, "bob")
    own, others = [ann.thread("chat", "Hi.") for _ in range(2)], bob.thread("chat", "Hi.")

    assert ann.sdk.threads.prune([others, *own], strategy=strategy) == {"pruned_count": 2}

    assert len(bob.sdk.threads.get_history(others)) == 3
    left = [len(ann.sdk.threads.get_history(one["thread_id"])) for one in ann.sdk.threads.search()]
    assert left == ([] if strategy == "delete" else [1, 1])
    with pytest.raises(SessionNotFound):
        ann.grpc.session(others).prune()


@pytest.mark.parametrize(
    ("more", "strategy", "field"),
    [([""], "delete", "thread_ids"), (["x"] * 1000, "delete", "thread_ids"), ([], "oldest", "strategy")],
)
def test_a_bad_request_prunes_nothing(backend, more, strategy, field):
    thread = backend.thread()

    answer = backend.http.post("/threads/prune", json={"thread_ids": [thread, *more], "strategy": strategy})

    assert (answer.status_code, field in answer.text, backend.sdk.threads.count()) == (422, True, 1)


def test_a_ttl_that_keeps_the_latest_prunes_again_after_each_use(backend):
    thread = backend.sdk.threads.create(ttl={"ttl": 0.001, "strategy": "keep_latest"})["thread_id"]

    for count, text in enumerate(["One.", "Two."], 1):
        backend.sdk.runs.wait(thread, "chat", input=say(text))
        until(lambda: len(backend.sdk.threads.get_history(thread)) == 1)
        until(lambda: backend.sdk.threads.get(thread, include=["ttl"])["ttl"]["expires_at"] is None)
        assert len(backend.messages(thread)) == 2 * count


def test_storage_counts_each_byte_once(backend):
    thread = backend.thread("chat", "x" * 5000, "Two.")

    found = backend.sdk.http.get(f"/threads/{thread}/storage")

    parts = [found[name] for name in ("checkpoints", "channel_values", "pending_writes")]
    assert found["total_bytes"] == sum(part["bytes"] for part in parts)
    assert found["total_bytes"] == pytest.approx(backend.grpc.session(thread).get().checkpoint_bytes, rel=0.1)
    assert found["checkpoints"]["count"] == len(backend.sdk.threads.get_history(thread)) == 6
    messages = found["channel_values"]["by_channel"]["messages"]
    assert messages["versions"] == 4
    assert 5000 < messages["bytes"] < 3 * 5000
    assert backend.grpc.session(thread).storage().total_bytes == found["total_bytes"]


def test_storage_is_closed_to_an_end_user_and_nothing_for_an_empty_thread(backend, ann):
    assert backend.grpc.session(backend.thread()).storage().total_bytes == 0
    assert backend.http.get("/threads/missing/storage").status_code == 404
    with pytest.raises(PermissionDenied, match=r"end_users\.read_state"):
        ann.grpc.session(ann.thread()).storage()
