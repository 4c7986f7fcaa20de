"""Setting and reading a thread's TTL. tests/archive/test_ttl.py has what the sweeps take and spare."""

from datetime import UTC, datetime, timedelta

import pytest

from stepwell import Ttl
from stepwell.errors import InvalidArgument
from tests.end_users.conftest import say
from tests.support.waiting import until


def ttl_of(caller, thread):
    return caller.sdk.threads.get(thread, include=["ttl"]).get("ttl")


def test_a_ttl_is_shown_only_when_asked_for_and_an_update_replaces_it(backend):
    before = datetime.now(UTC)
    thread = backend.sdk.threads.create(ttl=90)["thread_id"]
    backend.sdk.threads.update(thread, metadata={"topic": "trips"})

    found = ttl_of(backend, thread)
    assert before <= datetime.fromisoformat(found.pop("expires_at")) - timedelta(minutes=90) <= datetime.now(UTC)
    assert found == {"strategy": "delete", "ttl_minutes": 90}
    assert "ttl" not in backend.sdk.threads.get(thread)

    backend.sdk.threads.update(thread, metadata={}, ttl={"ttl": 1.5, "strategy": "keep_latest"})
    assert backend.grpc.session(thread).get().ttl == Ttl(timedelta(seconds=90), "KEEP_LATEST")

    assert backend.grpc.session(thread).set_ttl(None).expire_time is None
    assert ttl_of(backend, thread) is None


def test_every_new_session_gets_the_default(backend):
    ran = backend.grpc.submit("chat", say("Hi.")).wait(60).session

    sessions = [ran, backend.thread(), backend.grpc.session(ran).fork().id]

    assert {backend.grpc.session(one).get().ttl for one in sessions} == {Ttl(timedelta(days=30), "DELETE")}


def test_a_child_runs_session_has_no_ttl_and_takes_none(backend):
    parent = backend.grpc.submit("boss", {})
    parent.wait(60)
    child = backend.grpc.session(parent.children()[0].session)

    with pytest.raises(InvalidArgument, match="as long as its parent's"):
        child.set_ttl(1)

    assert child.get().ttl is None


def test_an_expired_thread_is_deleted_with_its_runs_but_not_while_one_is_paused(backend):
    paused, idle = backend.thread("chat", "Ask."), backend.thread("chat", "Hi.")
    for thread in (paused, idle):
        backend.sdk.threads.update(thread, metadata={}, ttl=0.0001)

    until(lambda: backend.sdk.threads.count() == 1)

    (run,) = backend.grpc.runs()
    assert (run.session, run.state) == (paused, "PAUSED")
    backend.grpc.run(run.id).cancel()
    until(lambda: backend.sdk.threads.count() == 0)


@pytest.mark.parametrize(
    "ttl",
    [{"ttl": 0}, {"ttl": -1}, {"ttl": 1e12}, {"ttl": "5"}, {"ttl": True}, {}, {"ttl": 1, "strategy": "x"}, 5],
    ids=str,
)
def test_a_bad_ttl_is_refused_and_stores_nothing(backend, ttl):
    thread = backend.sdk.threads.create()
    body = {"ttl": ttl, "metadata": {"changed": True}}

    answers = backend.http.post("/threads", json=body), backend.http.patch(f"/threads/{thread['thread_id']}", json=body)

    assert [(one.status_code, "ttl" in one.text) for one in answers] == [(422, True)] * 2
    assert backend.sdk.threads.search() == [thread]


def test_a_ttl_of_no_time_and_an_unknown_include_are_refused(backend):
    with pytest.raises(InvalidArgument, match="ttl is 0 seconds"):
        backend.grpc.session("s").set_ttl(0)

    answer = backend.http.get(f"/threads/{backend.thread()}", params={"include": "ttl,size"})
    assert (answer.status_code, "include" in answer.text) == (422, True)
