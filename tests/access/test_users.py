"""What an end user, a backend and a tenant can do with what is theirs."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import Client
from stepwell._auth.dialer import Dialer
from stepwell._wire.ids import derive_session_id
from stepwell.errors import InvalidArgument, PermissionDenied, SessionExists, SessionNotFound
from stepwell.v1 import tool_pb2, tool_pb2_grpc


def note(client, text="a", **options):
    run = client.submit("notes", {"note": text}, **options).wait(60)
    assert run.state == "SUCCEEDED"
    return run


def say(client, text, **options):
    return client.submit("clerk", {"messages": [text]}, **options)


def test_two_tenants_share_nothing_under_one_session_id(client_for):
    acme, globex = client_for("ann"), client_for("ann", tenant=uuid.uuid4().hex)

    first = note(acme, "acme's", session="s1", request_id="r1")
    other = note(globex, "globex's", session="s1", request_id="r1", config={"configurable": {"tenant": "acme"}})
    second = note(acme, "more", session="s1")

    assert first.id != other.id
    assert other.output["seen"] == {"stored": [], "before": None, "user": "ann"}
    assert second.output["seen"] == {"stored": ["acme's"], "before": first.output["seen"], "user": "ann"}
    globex.session("s1").delete()
    assert acme.session("s1").state().values == second.output


@pytest.mark.parametrize("key", ["thread_id", "checkpoint_ns", "checkpoint_id", "user_id", "__pregel_runtime"])
@pytest.mark.parametrize("section", ["configurable", "metadata"])
def test_the_config_cannot_lead_to_another_session_or_user(client_for, section, key):
    with pytest.raises(InvalidArgument, match=f"cannot set {section}.{key}"):
        note(client_for("bob"), config={section: {key: "ann"}})


def test_a_session_keeps_its_first_owner_whoever_runs_in_it_later(client_for):
    backend, ann, bob = client_for(), client_for("ann"), client_for("bob")
    note(backend, session="s", user="ann")

    note(backend, session="s", user="bob")
    note(backend, session="s")

    assert [session.user for session in ann.sessions()] == ["ann"]
    assert [session.id for session in backend.sessions(user="ann")] == ["s"]
    assert list(bob.sessions()) == []
    with pytest.raises(SessionNotFound):
        note(bob, session="s")
    with pytest.raises(SessionNotFound):
        bob.submit("notes", None, session="s")


def test_a_backends_session_is_no_end_users_to_take(client_for):
    backend, bob = client_for(), client_for("bob")
    note(backend, session="ran")
    backend.session("prepared").set_attributes({"plan": "gold"})

    for session in ("ran", "prepared"):
        with pytest.raises(SessionNotFound):
            note(bob, session=session)
        with pytest.raises(SessionNotFound):
            bob.session(session).set_attributes({"plan": "mine"})


@pytest.mark.parametrize("user", ["ann", None])
def test_a_run_with_no_session_never_lands_in_another_users(client_for, tenant, user):
    backend = client_for()
    client_for("bob").session(derive_session_id(tenant, user or "", "ticket-1")).set_attributes({"a": 1})

    with pytest.raises(SessionNotFound):
        note(backend, user=user, request_id="ticket-1")
    assert note(backend, user=user, request_id="ticket-2").id == note(backend, user=user, request_id="ticket-2").id


def test_of_users_who_race_for_one_id_exactly_one_gets_it(client_for):
    users = {name: client_for(name) for name in ("a", "b", "c", "d", "e", "f")}
    for name in ("a", "b"):
        note(users[name], session=f"source-{name}")

    def attempt(name, session):
        client = users[name]
        try:
            if name in "ab":
                client.session(f"source-{name}").fork(session=session)
            elif name in "cd":
                client.session(session).set_attributes({"by": name})
            else:
                note(client, session=session)
        except (SessionNotFound, SessionExists):
            return ""
        return name

    with ThreadPoolExecutor(6) as pool:
        for turn in range(6):
            session, names = f"contested-{turn}", [*users][turn:] + [*users][:turn]
            winners = "".join(pool.map(attempt, names, [session] * 6))
            assert winners == client_for().session(session).get().user


def test_a_fork_belongs_to_the_owner_of_its_source(client_for):
    ann = client_for("ann")
    run = note(ann, session="s")

    copy = client_for().session("s").fork()

    assert ann.session(copy.id).state().values == run.output
    ann.session("s").delete()
    assert [session.id for session in ann.sessions()] == [copy.id]
    assert note(client_for("bob"), session="s").output["seen"]["before"] is None
    assert [session.id for session in ann.sessions()] == [copy.id]


def test_an_end_user_cannot_raise_its_own_standing(client_for):
    ann = client_for("ann")
    note(ann, session="s", priority=-1)
    client_for().session("s").set_attributes({"customer": 7}, pinned=True)

    for attempt in (
        lambda: note(ann, priority=1),
        lambda: note(ann, user="bob"),
        lambda: ann.call_tool("whoami", priority=1),
        lambda: ann.call_tool("whoami", user="bob"),
        lambda: ann.set_budget("user", "ann", tokens=10**9),
        lambda: ann.budget("tenant"),
        lambda: ann.session("s").set_attributes({"customer": 8}),
        lambda: ann.session("s").remove_attributes("customer"),
        lambda: ann.session("s").set_attributes({"plan": "gold"}, pinned=True),
    ):
        with pytest.raises(PermissionDenied):
            attempt()


def test_a_backend_can_pin_attributes_in_a_session_that_it_prepares_for_a_user(client_for):
    client_for().session("s").set_attributes({"customer": 7}, pinned=True, user="ann")

    assert note(client_for("ann"), session="s").output["seen"]["user"] == "ann"
    assert client_for("ann").session("s").get().attributes["customer"].value == 7


def test_an_approver_decides_for_an_end_user_in_its_own_name(client_for):
    ann, carol = client_for("ann"), client_for("carol", role="approver")
    run = say(ann, "pay rent")
    assert run.wait(60).reason == "APPROVAL"
    (call,) = ann.approvals()
    with pytest.raises(PermissionDenied, match="needs the role approver, and this credential has caller"):
        run.approve(call.id)

    decided = carol.run(run.id).approve(call.id, user="somebody else")

    assert decided.approval.decided_by == "carol"
    assert run.wait(60).output["messages"][-1]["content"] == "paid rent"


def test_an_end_users_pages_of_approvals_name_nobody_elses_call(stepwell, client_for, tenant, tls):
    calls = [client_for(user).call_tool("pay", {"text": "x"}).call for user in ("bob", "ann", "bob", "ann", "bob")]
    with Dialer(secret=stepwell.key(tenant=tenant, user="ann"), tls=tls).blocking_channel(stepwell.address) as channel:
        list_page = tool_pb2_grpc.ToolServiceStub(channel).ListApprovals
        first = list_page(tool_pb2.ListApprovalsRequest(page_size=1))
        second = list_page(tool_pb2.ListApprovalsRequest(page_size=1, page_token=first.next_page_token))

    assert [call.id for call in (*first.calls, *second.calls)] == [calls[1].id, calls[3].id]
    assert (first.next_page_token.endswith(calls[1].id), second.next_page_token) == (True, "")


def test_a_scheduler_that_lacks_the_agent_passes_on_who_is_calling(client_for, bare, tenant):
    def ask(client):
        return say(client, "whoami,purge").wait(60).output["messages"]

    as_ann, as_admin = ask(client_for("ann", address=bare)), ask(client_for(role="admin", address=bare))

    assert as_ann[2]["content"] == f"{tenant}/ann"
    assert "the role 'caller' may not call it" in as_ann[4]["content"]
    assert as_admin[4]["content"] == f"{tenant}/"


def test_a_token_reaches_the_same_things_as_its_users_key(stepwell, client_for, login, tenant, tls):
    run = note(client_for("ann"))
    observer = stepwell.processes("observer")[0]["address"]

    with Client(stepwell.address, login.token(tenant=tenant, sub="ann"), tls=tls) as ann:
        assert [one.id for one in ann.runs()] == [run.id]
    with Client(stepwell.address, login.token(tenant=tenant, sub="bob"), tls=tls) as bob:
        assert list(bob.runs()) == []
    with Client(observer, login.token(tenant=tenant, sub="bob", role="approver"), tls=tls) as approver:
        assert approver.run(run.id).trace().run.id == run.id


def test_only_an_operator_sees_what_tenants_share(stepwell, client_for, tls):
    admin = client_for(role="admin")
    admin.register_tool("own", {"description": "x", "http": {"url": "http://127.0.0.1:1"}, "max_concurrency": 1})

    def limiters(key):
        with Dialer(secret=key, tls=tls).blocking_channel(stepwell.address) as channel:
            listed = tool_pb2_grpc.ToolServiceStub(channel).ListToolLimits(tool_pb2.ListToolLimitsRequest())
        return [one.tool for one in listed.tools]

    (member,) = admin.ring("s").members
    assert (member.name, member.address, member.partitions, "clerk" in member.agents) == ("", "", [], True)
    assert stepwell.address in [member.address for member in stepwell.client.ring().members]
    assert (limiters(admin.create_key(role="admin")[0]), limiters(stepwell.api_key)) == (["own"], ["archive"])
