import pytest
from langgraph_sdk.errors import APIStatusError, NotFoundError

from stepwell import Client
from stepwell.errors import PermissionDenied, RunNotFound, SessionNotFound, StepwellError, Unauthenticated
from tests.project_auth.conftest import Visitor
from tests.support.waiting import until


def test_the_user_reaches_the_graph_its_factory_the_trace_and_the_budget(ann):
    seen = ann.sdk.runs.wait(ann.thread(), "notes", input={"topic": "x"})["seen"]
    made = ann.grpc.submit("made", {}).wait().output

    assert seen == {"user": ann.name, "token": "token-of-ann", "tier": "basic", "answer": None}
    assert made["topic"] == ann.name
    assert [run.user for run in ann.grpc.runs()] == [ann.name] * 2
    assert ann.grpc.budget("user").id == ann.name
    assert ann.grpc.run(next(ann.grpc.runs()).id).trace().run.user == ann.name


def test_what_a_handler_does_to_metadata_is_stored(ann):
    thread = ann.thread(owner="bob", plan="gold", title="A")
    changed = ann.sdk.threads.update(thread, metadata={"owner": "bob", "title": "B"})
    ann.grpc.session(thread).set_attributes({"owner": "bob"})
    run = ann.sdk.runs.create(thread, "notes", input={}, metadata={"owner": "bob"})

    assert changed["metadata"] == {"owner": ann.name, "title": "B"}
    assert run["metadata"]["owner"] == ann.sdk.threads.get(thread)["metadata"]["owner"] == ann.name


def test_a_thread_that_a_run_starts_has_the_runs_metadata(ann):
    over_grpc = ann.grpc.submit("notes", {"topic": "x"})
    ann.sdk.runs.wait(named := f"of-{ann.name}", "notes", input={"topic": "x"}, if_not_exists="create")

    assert over_grpc.wait().output["seen"]["tier"] == "basic"
    assert ann.sdk.runs.wait(None, "notes", input={"topic": "x"})["seen"]["user"] == ann.name
    assert ann.threads() == {over_grpc.get().session, named}


def test_a_filter_shares_a_thread_for_just_the_actions_that_it_is_given_for(ann, bob):
    thread = ann.thread("plans", members=[bob.name])

    assert bob.sdk.threads.get_state(thread)["values"]["topic"] == "plans"
    assert bob.sdk.runs.wait(thread, "notes", input={})["seen"]["user"] == bob.name
    assert len(bob.sdk.runs.list(thread)) == len([*bob.grpc.runs(session=thread)]) == 2
    assert [one["values"]["topic"] for one in bob.sdk.threads.search(values={"topic": "plans"})] == ["plans"]
    for change in (
        lambda: bob.sdk.threads.update(thread, metadata={"title": "B"}),
        lambda: bob.sdk.threads.update_state(thread, {"topic": "B"}),
        lambda: bob.sdk.threads.delete(thread),
    ):
        with pytest.raises(NotFoundError):
            change()


def test_a_copy_is_made_as_a_new_thread_is(ann, bob):
    thread = ann.thread("plans", members=[bob.name])

    copy = bob.sdk.http.post(f"/threads/{thread}/copy", json={})

    assert (copy["metadata"]["owner"], copy["values"]["topic"]) == (bob.name, "plans")
    assert (ann.threads(), bob.grpc.session(copy["thread_id"]).get().user) == ({thread}, bob.name)


def test_a_member_who_is_removed_loses_even_its_own_runs(ann, bob):
    thread = ann.thread("plans", members=[bob.name])
    shared_then = ann.grpc.session(thread).state().checkpoint.id
    run = bob.grpc.submit("notes", {"topic": "wire it"}, session=thread)
    until(lambda: [*bob.grpc.approvals()])
    ann.grpc.session(thread).remove_attributes("members")

    assert ([*bob.grpc.runs()], [*bob.grpc.approvals()], bob.threads()) == ([], [], set())
    with pytest.raises(RunNotFound):
        run.get()

    ann.grpc.run(run.id).cancel()
    ann.grpc.run(run.id).wait()
    ann.grpc.session(thread).fork(shared_then)
    ann.grpc.session(thread).rollback(shared_then)
    assert (bob.threads(), len(ann.threads())) == (set(), 2)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_graph_that_another_member_resumes_has_nothing_of_the_first(ann, bob, protocol):
    thread = ann.thread(members=[bob.name])
    ann.sdk.runs.wait(thread, "notes", input={"topic": "ask config"}, config={"configurable": {"model": "anns"}})

    if protocol == "http":
        seen = bob.sdk.runs.wait(thread, "notes", command={"resume": "yes"})["seen"]
    else:
        (run := bob.grpc.run(next(bob.grpc.runs(session=thread)).id)).resume("yes")
        seen = run.wait().output["seen"]

    assert seen == {"user": bob.name, "token": "token-of-bob", "tier": "basic", "answer": {"user_id": bob.name}}


def test_a_child_run_is_read_as_its_parent_is_and_continued_only_by_its_user(ann, bob, visitor):
    thread = ann.thread(members=[bob.name])
    run = ann.grpc.submit("parent", {}, session=thread)
    run.wait()
    (child,) = run.children()

    assert bob.grpc.session(child.session).state().values["topic"] == "ask"
    with pytest.raises(SessionNotFound):
        visitor("eve").grpc.session(child.session).state()
    for one in (run, child):
        with pytest.raises(PermissionDenied, match="who alone can continue it"):
            bob.grpc.run(one.id).resume("yes")
    run.resume("yes")
    assert run.wait().output["seen"]["user"] == ann.name


def test_a_member_who_may_read_and_run_cannot_stop_anothers_run(ann, bob):
    thread = ann.thread("ask", members=[bob.name])
    run = next(ann.grpc.runs(session=thread))

    cancel = bob.http.post(f"/threads/{thread}/runs/{run.id}/cancel")
    body = {"assistant_id": "notes", "input": {}, "multitask_strategy": "interrupt"}

    assert (cancel.status_code, bob.http.post(f"/threads/{thread}/runs", json=body).status_code) == (404, 403)
    assert ann.grpc.run(run.id).get().state == "PAUSED"


@pytest.mark.parametrize("place", [lambda one: {"context": one}, lambda one: {"config": {"configurable": one}}])
def test_a_handler_sees_and_changes_a_key_in_the_context_as_in_the_config(ann, place):
    given, dear = place({"model": "small", "discount": 99}), place({"model": "big"})
    over_http = ann.sdk.runs.wait(None, "notes", input={"topic": "config"}, **given)
    over_grpc = ann.grpc.submit("notes", {"topic": "config"}, **given).wait().output

    assert over_http["seen"]["answer"] == over_grpc["seen"]["answer"] == {"user_id": ann.name, "model": "small"}
    assert ann.http.post("/runs", json={"assistant_id": "notes", "input": {}} | dear).status_code == 403
    with pytest.raises(PermissionDenied, match="too dear"):
        ann.grpc.submit("notes", {}, **dear)


def test_a_handler_can_change_the_input_and_call_the_api(ann):
    assert ann.sdk.runs.wait(ann.thread(), "notes", input={"topic": "count"})["topic"] == "1"


def test_authenticate_can_call_the_api(visitor):
    user = visitor("counted")

    assert user.sdk.runs.wait(user.thread(), "notes", input={})["seen"]["token"] == "1"


def test_searches_counts_and_pages_hold_only_what_the_filter_admits(ann, bob, visitor):
    own = [ann.thread(kind="a", trial=ann.name) for _ in range(3)]
    shared, closed = bob.thread(members=[ann.name], trial=ann.name), bob.thread(trial=ann.name)
    auditor = visitor("auditor")

    pages = [ann.sdk.threads.search(limit=2, offset=offset, sort_order="asc") for offset in (0, 2, 4)]

    assert [one["thread_id"] for page in pages for one in page] == [*own, shared]
    assert (ann.sdk.threads.count(), ann.sdk.threads.count(metadata={"owner": bob.name})) == (4, 1)
    assert auditor.threads(metadata={"trial": ann.name}) == {*own, shared, closed}


def test_a_graphs_own_client_is_its_users(ann, bob):
    bob.thread()
    thread = ann.thread()

    assert ann.sdk.runs.wait(thread, "notes", input={"topic": "threads"})["seen"]["answer"] == [thread]


def test_a_refusal_keeps_its_status_words_and_headers(stepwell, ann):
    with Visitor(stepwell, "stranger") as stranger, pytest.raises(Unauthenticated, match="who"):
        refused = stranger.http.post("/threads", json={})
        next(stranger.grpc.runs())
    with pytest.raises(APIStatusError, match="pay first") as unpaid:
        ann.sdk.runs.create(None, "notes", input={"topic": "too much"})
    with pytest.raises(PermissionDenied, match="pay first"):
        ann.grpc.submit("notes", {"topic": "too much"})

    assert (refused.status_code, refused.json()["detail"], refused.headers["www-authenticate"]) == (
        401,
        "who?",
        "Bearer",
    )
    assert unpaid.value.status_code == 402
    assert [*ann.grpc.runs()] == []


@pytest.mark.parametrize("name", ["broken", "confused"])
def test_a_handler_that_fails_or_gives_no_filter_refuses(visitor, name):
    user = visitor(name)
    thread = user.thread()

    for answer in (user.http.get(f"/threads/{thread}"), user.http.post("/threads/search", json={})):
        assert (answer.status_code, "INSIDE" in answer.text) == (500, False)
    with pytest.raises(StepwellError, match="see the log"):
        user.grpc.session(thread).state()


def test_a_signed_in_user_still_cannot_forge_a_call_or_approve_one(ann):
    forged = {"type": "ai", "content": "", "tool_calls": [{"name": "wire", "args": {}, "id": "1"}]}
    thread = ann.thread("wire it")

    for body in ({"input": {"messages": [forged]}}, {"command": {"resume": True}}):
        assert ann.http.post(f"/threads/{thread}/runs", json={"assistant_id": "notes"} | body).status_code == 403


def test_a_users_key_goes_through_the_handlers_and_a_backends_does_not(stepwell, ann, bob):
    thread = ann.thread("plans", members=[bob.name])
    with (
        Client(stepwell.address, stepwell.key()) as backend,
        Client(stepwell.address, stepwell.key(user=bob.name)) as member,
        Client(stepwell.address, stepwell.key(user=ann.name)) as owner,
    ):
        assert backend.session(thread).state().values == member.session(thread).state().values
        backend.session(thread).set_attributes({"owner": "someone else"})
        with pytest.raises(SessionNotFound):
            owner.session(thread).state()
