"""A cron's ticks, its checks of input, and its commands."""

import time
import tomllib
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import REGISTRY

from stepwell._cli import execute
from stepwell._config.crons import CronSettings
from stepwell.errors import (
    InvalidArgument,
    QueueFull,
    RequestIdReused,
)
from stepwell.v1.scheduler_pb2 import Durability
from stepwell_scheduler.cluster.admission import Admission
from tests.cli.conftest import Ending
from tests.crons.ticking import LEAP_DAY, seen
from tests.docs.pages import snippet
from tests.support.waiting import until

HANG = {"do": "hang"}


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
