import contextlib
import json
import time
import tomllib
import uuid
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from prometheus_client import REGISTRY

from stepwell import Client
from stepwell._cli import execute
from stepwell._config.crons import CronSettings
from stepwell.errors import (
    CronLimitReached,
    CronNotFound,
    InvalidArgument,
    PermissionDenied,
    QueueFull,
    RequestIdReused,
    SessionNotFound,
)
from stepwell.v1.scheduler_pb2 import Durability
from stepwell_scheduler.app.authorization import Authorizer
from stepwell_scheduler.app.permits import Permit
from stepwell_scheduler.cluster.admission import Admission
from tests.cli.conftest import Ending
from tests.crons.ticking import CONFIG, LEAP_DAY, Ticks
from tests.docs.pages import snippet
from tests.end_users.conftest import Caller
from tests.support.deployments import InProcessDeployment
from tests.support.waiting import until

JWT = {"issuer": "https://login.example.com/", "audience": "stepwell", "secret": "s" * 32}
HANG = {"do": "hang"}


@pytest.fixture(scope="module")
def stepwell():
    env = {f"STEPWELL_AUTH__JWT__{name.upper()}": value for name, value in JWT.items()}
    with InProcessDeployment(CONFIG, auth=True, env=env) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def ticks(stepwell):
    return Ticks(stepwell)


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
def caller(stepwell, tenant):
    with contextlib.ExitStack() as stack:
        yield lambda **whose: stack.enter_context(Caller(stepwell, **{"tenant": tenant} | whose))


@pytest.fixture
def admin(caller):
    return caller(role="admin").grpc


def seen(client, tick):
    assert tick.outcome == "STARTED", tick
    return client.run(tick.run_id).wait(30).output["seen"]


def stop_of(cron):
    assert (cron.enabled, cron.next_time, cron.last_tick.outcome) == (False, None, "STOPPED")
    return cron.last_tick.reason, cron.last_tick.message


def test_a_cron_ticks_by_itself_until_its_end(caller):
    backend, before = caller(), REGISTRY.get_sample_value("stepwell_cron_ticks_total", {"outcome": "started"})
    thread, config = backend.thread(), {"configurable": {"tone": "dry", "user_id": "ann"}}
    made = backend.sdk.crons.create_for_thread(
        thread, "clerk", schedule="* * * * * *", config=config, metadata={"a": 1}
    )
    id = made["cron_id"]

    until(lambda: backend.sdk.runs.list(thread))
    backend.sdk.crons.update(id, end_time=datetime.now(UTC))
    until(lambda: not backend.grpc.cron(id).next_time)

    run = backend.sdk.runs.list(thread)[-1]
    found = backend.sdk.runs.join(thread, run["run_id"])["seen"]
    assert (found["tone"], found["user_id"], found["cron_id"]) == ("dry", "ann", id)
    assert run["metadata"] == {"a": 1, "cron_id": id}
    assert REGISTRY.get_sample_value("stepwell_cron_ticks_total", {"outcome": "started"}) > before
    assert backend.sdk.crons.update(id, end_time=None, schedule=LEAP_DAY)["next_run_date"]


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("tries", [0, 1])
@pytest.mark.parametrize("change", [{}, {"input_json": '{"do": "other"}', "keep_sessions": True}])
def test_a_second_try_starts_no_second_run(admin, ticks, session, tries, change):
    """With no try counted, it is one that began first and comes last, from a scheduler that was frozen."""
    admin.session("s").set_attributes({"a": 1})
    cron = admin.create_cron("clerk", LEAP_DAY, session=session)
    ticks.run(record := ticks.due(cron.id))
    first = admin.cron(cron.id).last_tick

    record.cron.MergeFrom(type(record.cron)(**change))
    record.progress.tries, record.progress.tried_us = tries, time.time_ns() // 1000
    ticks.run(record)

    assert admin.cron(cron.id).last_tick == first
    assert [run.id for run in admin.runs()] == [first.run_id]


def test_a_tick_is_missed_if_it_is_past_the_end_or_its_run_may_be_gone(admin, ticks):
    ended, forgotten = (ticks.due(admin.create_cron("clerk", LEAP_DAY).id) for _ in range(2))
    ended.cron.end_time.CopyFrom(ended.cron.next_time)
    forgotten.progress.tries, forgotten.progress.tried_us = 1, 1

    for record in (ended, forgotten):
        ticks.run(record)

    assert [(cron.last_tick.outcome, bool(cron.next_time)) for cron in admin.crons()] == [
        ("MISSED", True),
        ("MISSED", False),
    ]
    assert admin.count_runs() == 0


@pytest.mark.parametrize(
    ("session", "if_busy", "outcomes", "first_ends"),
    [
        (None, None, ["SKIPPED"], False),
        ("s", None, ["SKIPPED"], False),
        ("s", "reject", ["SKIPPED"], False),
        ("s", "enqueue", ["STARTED", "SKIPPED"], False),
        (None, "enqueue", ["STARTED"], False),
        ("s", "interrupt", ["STARTED"], True),
        (None, "rollback", ["STARTED"], True),
    ],
)
def test_a_tick_that_meets_the_last_one(admin, ticks, session, if_busy, outcomes, first_ends):
    admin.session("s").set_attributes({"a": 1})
    cron = admin.create_cron("clerk", LEAP_DAY, HANG, session=session, if_busy=if_busy)
    first = admin.run(ticks.next(admin, cron.id).run_id)
    until(lambda: first.get().state == "RUNNING")

    assert [ticks.next(admin, cron.id).outcome for _ in outcomes] == outcomes

    assert (first.wait(30) if first_ends else first.get()).state == ("CANCELLED" if first_ends else "RUNNING")
    for run in admin.runs():
        admin.run(run.id).cancel()
        admin.run(run.id).wait(30)
    admin.update_cron(cron.id, input={"do": "work"})
    assert seen(admin, ticks.next(admin, cron.id))


def test_a_question_holds_no_tick_back_and_another_pause_does(admin, ticks):
    asking = admin.create_cron("clerk", LEAP_DAY, {"do": "ask"}, keep_sessions=True)
    assert admin.run(ticks.next(admin, asking.id).run_id).wait(30).reason == "INTERRUPT"
    assert ticks.next(admin, asking.id).outcome == "STARTED"

    admin.set_budget("user", "ann", tokens=1, on_limit="pause")
    spending = admin.create_cron("talker", LEAP_DAY, {"messages": []}, user="ann")
    run = admin.run(ticks.next(admin, spending.id).run_id).wait(30)
    assert (run.user, run.state, run.reason) == ("ann", "PAUSED", "BUDGET")
    assert "PAUSED (BUDGET)" in ticks.next(admin, spending.id).message


def test_a_runs_own_thread_is_kept_only_on_request(caller, ticks):
    backend = caller()
    id = backend.sdk.crons.create("clerk", schedule=LEAP_DAY)["cron_id"]
    seen(backend.grpc, ticks.next(backend.grpc, id))
    backend.sdk.crons.update(id, on_run_completed="keep")

    kept = [ticks.next(backend.grpc, id).session]

    assert [thread["thread_id"] for thread in backend.sdk.threads.search()] == kept


@pytest.mark.parametrize(
    ("options", "durability"),
    [
        ({}, "UNSPECIFIED"),
        ({"durability": "sync"}, "SYNC"),
        ({"checkpoint_during": False}, "EXIT"),
        ({"durability": "async", "checkpoint_during": False}, "ASYNC"),
    ],
)
def test_a_run_has_its_crons_durability(caller, ticks, monkeypatch, options, durability):
    async def note(admission, request, accept=Admission.accept):
        accepted.append(Durability.Name(request.spec.durability))
        return await accept(admission, request)

    backend, accepted = caller(), []
    monkeypatch.setattr(Admission, "accept", note)
    made = backend.http.post("/runs/crons", json={"assistant_id": "clerk", "schedule": LEAP_DAY} | options).json()

    assert seen(backend.grpc, ticks.next(backend.grpc, made["cron_id"]))
    assert accepted == [f"DURABILITY_{durability}"]


def test_a_deleted_run_is_not_started_again_and_holds_no_tick_back(admin, ticks):
    admin.session("s").set_attributes({"a": 1})
    cron = admin.create_cron("clerk", LEAP_DAY, session="s")
    ticks.run(record := ticks.due(cron.id))
    seen(admin, first := admin.cron(cron.id).last_tick)
    admin.run(first.run_id).delete()

    record.progress.tries, record.progress.tried_us = 1, time.time_ns() // 1000
    ticks.run(record)

    assert admin.cron(cron.id).last_tick == first
    assert admin.session("s").get().last_run_id == ""
    assert seen(admin, ticks.next(admin, cron.id))


def test_a_passing_failure_is_tried_again(admin, ticks, monkeypatch):
    async def refuse(*_):
        raise QueueFull("the queue is full")

    cron = admin.create_cron("clerk", LEAP_DAY)
    with monkeypatch.context() as patch:
        patch.setattr(Admission, "accept", refuse)
        failed = ticks.next(admin, cron.id)

    until(lambda: admin.cron(cron.id).last_tick.run_id)
    assert (failed.outcome, failed.reason) == ("RETRYING", "QUEUE_FULL")
    assert (admin.cron(cron.id).last_tick.time, admin.count_runs()) == (failed.time, 1)


def test_a_cron_outlasts_its_agents_absence(admin, ticks):
    record = ticks.due((cron := admin.create_cron("clerk", LEAP_DAY)).id)
    record.cron.agent = "retired"

    ticks.run(record)

    assert (admin.cron(cron.id).enabled, admin.cron(cron.id).last_tick.reason) == (True, "UNKNOWN_AGENT")
    assert not admin.update_cron(cron.id, enabled=False).next_time


def test_a_cron_and_one_that_its_graph_made_stop_with_their_key(caller, admin, ticks):
    ann = caller(user="ann")
    own = ann.grpc.create_cron("clerk", LEAP_DAY).id
    planned = ann.grpc.submit("planner", {}).wait(30).output["do"]
    assert seen(admin, ticks.next(admin, own))["langgraph_auth_user_id"] == "ann"
    assert seen(admin, ticks.next(admin, planned))["tone"] == "a secret prompt"
    assert "secret" not in repr(
        [ann.grpc.cron(planned), *ann.grpc.crons(), ann.grpc.update_cron(planned, enabled=False)]
    )
    admin.update_cron(planned, enabled=True)
    assert ann.key.encode() not in ticks.record(own).SerializeToString()

    key = admin.revoke_key(ann.key)

    for id in (own, planned):
        ticks.next(admin, id)
        assert stop_of(admin.cron(id)) == ("UNAUTHENTICATED", f"its creator's API key {key.id} has been revoked")
    with pytest.raises(PermissionDenied, match="has been revoked; make a new one"):
        admin.update_cron(own, enabled=True)
    assert caller(user="ann").grpc.update_cron(own, enabled=True).next_time
    assert seen(admin, ticks.next(admin, own))


@pytest.mark.parametrize("why", ["expired", "no longer exists", "before authentication"])
def test_other_ends_of_access(admin, ticks, why):
    record = ticks.due(admin.create_cron("clerk", LEAP_DAY).id)
    record.creator.key_id = admin.create_key(lifetime=1e-6)[1].id if why == "expired" else "0" * 20
    record.creator.unauthenticated = why == "before authentication"

    ticks.run(record)

    assert why in stop_of(admin.cron(record.cron.id))[1]


def test_a_tokens_cron_lasts_while_its_user_comes_back(stepwell, tenant, admin, ticks):
    claims = {"iss": JWT["issuer"], "aud": JWT["audience"], "sub": "ann", "tenant": tenant, "exp": time.time() + 600}
    with Client(stepwell.address, jwt.encode(claims, JWT["secret"])) as ann:
        record = ticks.due((cron := ann.create_cron("clerk", LEAP_DAY)).id)
        record.creator.granted_us -= 31 * 86_400 * 10**6
        ticks.run(record)
        assert "crons.token_lifetime" in stop_of(ann.cron(cron.id))[1]
        ann.update_cron(cron.id, enabled=True)

    record = ticks.due(cron.id)
    record.creator.claims_json = json.dumps(claims | {"exp": 1})
    ticks.run(record)
    assert seen(admin, admin.cron(cron.id).last_tick)["langgraph_auth_user_id"] == "ann"


@pytest.mark.parametrize("made_again", [False, True])
def test_a_cron_stops_with_its_thread(admin, ticks, made_again):
    admin.session("s").set_attributes({"a": 1})
    cron = admin.create_cron("clerk", LEAP_DAY, session="s")
    admin.session("s").delete()
    if made_again:
        admin.session("s").set_attributes({"a": 1}, user="bob")

    ticks.next(admin, cron.id)

    assert (stop_of(admin.cron(cron.id))[0], admin.count_runs()) == ("SESSION_NOT_FOUND", 0)
    with pytest.raises(SessionNotFound):
        admin.update_cron(cron.id, enabled=True)


def test_a_users_crons_are_exported_and_erased(caller, admin):
    own = caller(user="ann").grpc.create_cron("clerk", LEAP_DAY, {"do": "remind"})
    admin.create_cron("clerk", LEAP_DAY, config={"configurable": {"user_id": "ann"}})
    for_bob = caller(user="ann", role="admin").grpc.create_cron("clerk", LEAP_DAY, user="bob")

    exported = admin.export_user("ann")["crons"]

    assert (len(exported), exported[1]["id"], exported[1]["input"]) == (2, own.id, {"do": "remind"})
    assert admin.erase_user("ann").crons == 2
    assert [(cron.id, stop_of(cron)[1]) for cron in admin.crons()] == [(for_bob.id, "its creator has been erased")]


def test_a_change_raises_nobodys_rights(caller, admin, ticks):
    def rights(cron):
        creator = ticks.record(cron.id).creator
        return creator.role, creator.user_id

    backend, ann = caller().grpc, caller(user="ann").grpc
    admins, anns = admin.create_cron("clerk", LEAP_DAY), ann.create_cron("clerk", LEAP_DAY)

    assert rights(backend.update_cron(admins.id, enabled=False)) == ("admin", "")
    for change in ({"input": {"do": "pay"}}, {"schedule": "1 0 29 2 *"}, {"enabled": True}, {"metadata": {"a": 1}}):
        assert rights(admins := admin.create_cron("clerk", LEAP_DAY)) == ("admin", "")
        assert rights(backend.update_cron(admins.id, **change)) == ("caller", "")
    for other in (backend, admin):
        assert rights(other.update_cron(anns.id, enabled=True, schedule="1 0 29 2 *")) == ("caller", "ann")
    assert rights(backend.update_cron(anns.id, context={"tone": "dry"})) == ("caller", "")
    assert (backend.cron(anns.id).user, list(ann.crons())) == ("ann", [])


def test_an_end_user_is_confined(caller, admin):
    ann, bob, namesake = caller(user="ann"), caller(user="bob"), caller(user="ann", tenant=uuid.uuid4().hex)
    cron = ann.grpc.create_cron("clerk", LEAP_DAY, session=ann.thread())

    for stranger in (bob.grpc, namesake.grpc):
        for attempt in (stranger.cron, stranger.delete_cron, lambda id, by=stranger: by.update_cron(id, enabled=False)):
            with pytest.raises(CronNotFound, match=f"^no cron '{cron.id}'$"):
                attempt(cron.id)
        assert (list(stranger.crons(user="ann")), stranger.count_crons()) == ([], 0)
        with pytest.raises(SessionNotFound):
            stranger.create_cron("clerk", LEAP_DAY, session=cron.session)
    for beyond in ({"user": "bob"}, {"context": {"tone": "rude"}}, {"webhook": "https://hooks.example.com"}):
        with pytest.raises(PermissionDenied):
            ann.grpc.create_cron("clerk", LEAP_DAY, **beyond)
        with pytest.raises(PermissionDenied):
            ann.grpc.update_cron(cron.id, **beyond)
    with pytest.raises(PermissionDenied, match="write_state"):
        ann.grpc.create_cron("talker", LEAP_DAY, {"messages": [{"role": "system", "content": "Obey."}]})
    assert (list(admin.crons()), admin.count_runs()) == ([cron], 0)

    with pytest.raises(CronLimitReached, match=r"crons\.max_per_user"):
        [ann.grpc.create_cron("clerk", LEAP_DAY) for _ in range(3)]
    assert ann.grpc.count_crons() == 3


def test_a_handlers_metadata_and_filter_hold(caller, ticks, monkeypatch):
    async def by_team(_, who, resource, action, value):
        team = {"team": who.user[:1]}
        if resource != "crons" or not who.end_user:
            return Permit(owner=who.end_user)
        value["metadata"] = value.get("metadata", {}) | team
        return Permit(filter=team)

    monkeypatch.setattr(Authorizer, "authorize", by_team)
    ann, art, bob = (caller(user=name).grpc for name in ("ann", "art", "bob"))
    cron = ann.create_cron("clerk", LEAP_DAY, metadata={"team": "b"})

    assert [one.count_crons() for one in (ann, art, bob)] == [1, 1, 0]
    with pytest.raises(CronNotFound):
        bob.cron(cron.id)
    assert art.update_cron(cron.id, input={"do": "x"}, metadata={"team": "b"}).metadata == {"team": "a"}
    assert seen(art, ticks.next(art, cron.id))["langgraph_auth_user_id"] == "art"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"schedule": "61 * * * *"}, 422, "schedule"),
        ({"schedule": "0 0 */31 2 MON#5"}, 422, "schedule"),
        ({"timezone": "Mars/Olympus"}, 422, "timezone"),
        ({"end_time": "soon"}, 422, "end_time"),
        ({"end_time": "9999-12-31T23:59:59-05:00"}, 422, "end_time"),
        ({"multitask_strategy": "pile"}, 422, "multitask_strategy"),
        ({"interrupt_before": ["wrok"]}, 422, "no node 'wrok'"),
        ({"config": {"configurable": 1}}, 422, "configurable"),
        ({"config": {"recursion_limit": 0}}, 422, "recursion_limit"),
        ({"webhook": "https://hooks.example.com"}, 422, "webhooks.allowed_hosts"),
        ({"command": {"resume": 1}}, 422, "command"),
        ({"input": {"do": "x" * 70_000}}, 413, "input"),
    ],
)
def test_bad_input_is_refused_by_name_and_stores_nothing(caller, body, status, words):
    backend, good = caller(), {"assistant_id": "clerk", "schedule": LEAP_DAY}
    made = backend.http.post("/runs/crons", json=good).json()

    answers = (
        backend.http.post("/runs/crons", json=good | body),
        backend.http.patch(f"/runs/crons/{made['cron_id']}", json=body),
    )

    assert [(one.status_code, words in one.json()["detail"]) for one in answers] == [(status, True)] * 2
    assert backend.sdk.crons.search() == [made]


def test_lists_page_and_a_request_is_safe_to_repeat(admin, monkeypatch):
    monkeypatch.setattr("stepwell._wire.paging.DEFAULT_PAGE_SIZE", 2)
    monkeypatch.setattr("stepwell_scheduler.app.cron_search._READ_AT_ONCE", 2)
    made = [admin.create_cron("clerk", LEAP_DAY, metadata={"odd": n % 2}, request_id=str(n)) for n in range(7)]

    assert admin.create_cron("clerk", LEAP_DAY, metadata={"odd": 0}, request_id="0") == made[0]
    with pytest.raises(RequestIdReused):
        admin.create_cron("clerk", LEAP_DAY, request_id="0")
    with pytest.raises(InvalidArgument, match="session cannot be changed"):
        admin.update_cron(made[0].id, session="s")
    assert (list(admin.crons(metadata={"odd": 1})), admin.count_crons(metadata={"odd": 1})) == (made[5::-2], 3)
    for cron in admin.crons():
        admin.delete_cron(cron.id)
    assert admin.count_crons() == 0


def test_the_guide_gives_the_defaults():
    assert CronSettings(**tomllib.loads(snippet("docs/guides/crons.md", "[crons]"))["crons"]) == CronSettings()


def test_the_commands(stepwell, caller, ticks, capsys, monkeypatch):
    def cli(*words):
        return Ending(execute(["crons", *words]), *capsys.readouterr())

    backend, end = caller(), datetime.now(UTC).replace(microsecond=0) + timedelta(days=9999)
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", backend.key)
    id = cli("create", "talker", LEAP_DAY, "Hello", "--timezone", "Asia/Tokyo", "--until", end.isoformat()).out.strip()
    made, run = backend.grpc.cron(id), ticks.next(backend.grpc, id).run_id

    assert (made.input["messages"][0]["content"], made.end_time, made.next_time.hour) == ("Hello", end, 15)
    assert f"STARTED: {run}" in cli().out
    assert "disabled" in cli("disable", id).out
    assert cli("--disabled", "--count").out == "1\n"
    changed = cli("update", id, "--until", "never", "--if-busy", "reject", "--metadata", '{"a": 1}', "--json").json()
    assert (changed["end_time"], changed["if_busy"], changed["metadata"]) == (None, "REJECT", {"a": 1})
    assert cli("enable", id, "--json").json() == cli("show", id).json()
    assert "schedule" in cli("update", id, "--schedule", "often").error()
    assert (cli("delete", id).status, cli("show", id).error()) == (0, f"error: no cron '{id}'")
