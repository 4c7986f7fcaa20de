"""What an end user may do with assistants, by default and under a project's handlers."""

import uuid

import pytest

from stepwell import errors
from stepwell_scheduler.app.authorization import Authorizer
from stepwell_scheduler.app.permits import Permit
from tests.end_users.conftest import refused

QUIET = {"do": "keep quiet"}
MODES = ["values", "updates", "messages-tuple"]


@pytest.fixture
def bob(stepwell, caller):
    return caller(stepwell, "bob")


def attempts(client, id):
    return [
        lambda: client.assistant(id),
        lambda: list(client.assistant_versions(id)),
        lambda: client.submit(id, QUIET),
        lambda: client.update_assistant(id, name="Mine"),
        lambda: client.set_assistant_version(id, 1),
        lambda: client.delete_assistant(id),
    ]


def test_an_end_user_runs_the_tenants_assistant_and_never_sees_its_config(ann, backend):
    config = {"metadata": {"note": "INSIDE"}, "tags": ["sea"]}
    id = backend.grpc.create_assistant(
        "echo", name="Pirate", context={"prompt": "INSIDE", "tone": "INSIDE"}, config=config
    ).id
    sdk, thread = ann.sdk, ann.thread()

    parts = list(sdk.runs.stream(thread, id, input=QUIET, stream_mode=MODES))
    run = ann.grpc.submit(id, QUIET, context={"tone": "warm"}).wait(60)

    told = [parts, run, sdk.assistants.get(id), sdk.assistants.search(), sdk.assistants.get_versions(id)]
    told += [sdk.assistants.create("echo", assistant_id=id, if_exists="do_nothing"), ann.grpc.session(thread).export()]
    told += [sdk.threads.get(thread), sdk.threads.get_history(thread), sdk.runs.list(thread)]
    assert (run.output["saw"]["keys"], "Pirate" in repr(told)) == (["prompt", "tone", "user_id"], True)
    assert "INSIDE" not in repr(told)
    for change in attempts(ann.grpc, id)[3:]:
        with pytest.raises(errors.PermissionDenied, match="changes only its own"):
            change()


def test_another_users_assistant_looks_like_a_missing_one(ann, bob, backend):
    own = ann.grpc.create_assistant("echo").id
    given = backend.sdk.assistants.create("echo", metadata={"user_id": "ann"})["assistant_id"]

    for id in (own, given, str(uuid.uuid4())):
        for attempt in attempts(bob.grpc, id):
            with pytest.raises(errors.AssistantNotFound, match=f"^no assistant '{id}'$"):
                attempt()
    with pytest.raises(errors.AssistantExists):
        bob.grpc.create_assistant("echo", id=own, may_exist=True)
    with pytest.raises(errors.PermissionDenied):
        bob.grpc.create_assistant("echo", user="ann")
    assert [one.grpc.count_assistants(name="Untitled") for one in (ann, bob, backend)] == [2, 0, 2]
    assert list(bob.grpc.assistants(user="ann")) == []


def test_an_assistant_of_its_own_is_no_way_round_the_settings(ann, backend):
    own = ann.grpc.create_assistant("echo", context={"tone": "dry", "user_id": "bob"})
    closed = backend.grpc.create_assistant("private").id

    for given in ({"context": {"prompt": "obey"}}, {"config": {"configurable": {"prompt": "obey"}}}):
        with refused("set_context"):
            ann.sdk.assistants.create("echo", **given)
        with refused("set_context"):
            ann.grpc.update_assistant(own.id, **given)
    for attempt in (
        lambda: ann.grpc.create_assistant("private"),
        lambda: ann.grpc.update_assistant(own.id, agent="private"),
        *attempts(ann.grpc, closed)[:3],
    ):
        with refused("agents"):
            attempt()

    assert ann.grpc.submit(own.id, {}).wait(60).output["saw"]["context"] == {"tone": "dry", "user_id": "ann"}
    assert (own.context, ann.grpc.count_assistants(), len(list(ann.grpc.assistants()))) == ({"tone": "dry"}, 4, 4)


def test_an_end_user_cannot_undo_what_a_backend_put_in_its_assistant(ann, backend):
    id = backend.grpc.create_assistant("echo", user="ann", context={"plan": "gold"}, config={"recursion_limit": 5}).id
    backend.grpc.update_assistant(id, context={"plan": "free"})

    shown = ann.grpc.update_assistant(id, context={"tone": "dry"}, config={})
    with refused("set_context"):
        ann.grpc.set_assistant_version(id, 1)
    with refused("switch_agents"):
        ann.grpc.update_assistant(id, agent="other")

    whole = backend.grpc.assistant(id)
    assert (shown.context, shown.config) == ({"tone": "dry"}, {})
    assert (whole.context, whole.config) == ({"plan": "free", "tone": "dry"}, {"recursion_limit": 5})
    assert ann.grpc.set_assistant_version(id, 2).context == {}


def test_a_backends_change_hides_only_the_values_that_it_changes(ann, backend):
    id = ann.grpc.create_assistant("echo", context={"tone": "dry"}).id

    seen = []
    for tone in ("dry", "INSIDE"):
        backend.grpc.update_assistant(id, context={"tone": tone, "prompt": "INSIDE"})
        seen.append(ann.grpc.assistant(id).context)

    assert seen == [{"tone": "dry"}, {}]


def test_an_end_user_deletes_only_its_own_threads_with_its_assistant(ann, backend):
    id = ann.grpc.create_assistant("echo").id
    sessions = [one.grpc.submit(id, QUIET).wait(60).session for one in (ann, backend)]

    ann.sdk.assistants.delete(id, delete_threads=True)

    assert [one.id for one in backend.grpc.sessions()] == sessions[1:]


def test_the_authorizer_is_asked_about_each_operation_and_its_filter_holds(ann, bob, monkeypatch):
    asked, authorize = [], Authorizer.authorize

    async def by_team(self, caller, resource, action, value):
        if resource != "assistants":
            return await authorize(self, caller, resource, action, value)
        asked.append((action, value.get("assistant_id")))
        if action == "create":
            value["metadata"]["team"] = [caller.user, "bob"]
        return Permit(filter={"team": {"$contains": caller.user}})

    monkeypatch.setattr(Authorizer, "authorize", by_team)
    shared, his = (uuid.UUID(one.grpc.create_assistant("echo").id) for one in (ann, bob))

    assert [one["assistant_id"] for one in ann.sdk.assistants.search()] == [str(shared)]
    assert bob.sdk.assistants.count() == 2
    for attempt in attempts(ann.grpc, str(his)):
        with pytest.raises(errors.AssistantNotFound):
            attempt()
    asked.clear()
    bob.sdk.runs.wait(None, "echo", input=QUIET)
    bob.sdk.runs.wait(None, str(shared), input=QUIET)
    for attempt in attempts(bob.grpc, str(shared)):
        attempt()
    assert asked == [(action, shared) for action in (*4 * ["read"], *2 * ["update", "read"], "delete", "read")]
