"""Content, records and usage each go at their own age."""

import time

import pytest
from sqlalchemy import update

from stepwell._config import Settings
from stepwell.v1.feed_pb2 import TraceRecord
from stepwell_observer import retention, servicers
from stepwell_observer.retention import Pruner
from stepwell_observer.tables import CONTENT, CURSORS, RECORDS
from tests.observer.feeding import deliver, entry, step_names, tokens
from tests.observer.recording import page, stored_rows, whole
from tests.support.waiting import eventually

DAY = 86_400


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(retention, "_BATCH_ROWS", 2)


def with_content(session, bucket, **fields):
    blob = {"ref": b"r" * 16, "node": b"node"}
    return entry(session, "m", batch={"content_bucket": bucket, "blobs": [blob]}, **fields)


async def prune(database, now=None, **ages):
    await Pruner(database, Settings(retention=ages)).prune(now)


async def age_records(database, days):
    await database.write(lambda sql: sql.execute(update(RECORDS).values(stored_at=RECORDS.c.stored_at - days * DAY)))


async def test_a_bucket_goes_at_its_time_and_by_default_nothing_else_of_a_trace_does(database, database_url):
    soon = int(time.time()) + DAY
    await deliver(database, *(with_content(str(session), soon) for session in range(5)))
    await deliver(database, with_content("later", soon + 1), with_content("never", 0))
    await prune(database, soon)
    assert sorted(row.bucket for row in stored_rows(database_url, CONTENT)) == [0, soon + 1]

    await prune(database, soon + 10_000 * DAY)
    assert [row.bucket for row in stored_rows(database_url, CONTENT)] == [0]
    assert len(stored_rows(database_url, RECORDS)) == 7


async def test_content_without_an_expiry_goes_with_the_last_record_of_its_session(database, database_url):
    await deliver(database, *(with_content(session, 0, run_id=run) for session in "stu" for run in "123"))
    await age_records(database, 10)
    await deliver(database, entry("s", "recent"))
    await prune(database, traces="7d")
    assert await step_names(database) == ["recent"]
    assert (len(stored_rows(database_url, RECORDS)), len(stored_rows(database_url, CONTENT))) == (1, 1)

    await prune(database, time.time() + 8 * DAY, traces="7d")
    assert stored_rows(database_url, RECORDS, CONTENT) == []


async def test_a_day_of_usage_goes_once_all_of_it_has_passed_the_retention(database):
    await deliver(database, *(entry("s", "m", day=20_000 + day, position=day) for day in range(7)))
    await prune(database, (20_405 + 0.5) * DAY)

    assert await tokens(database, "day") == [("2024-10-09", 1), ("2024-10-10", 1)]
    assert await tokens(database, "session") == [("s", 2)]


async def test_an_expired_trace_says_so_without_waiting(start_observer, run, recorder, database_url, monkeypatch):
    await recorder.commit(run, recorder.step("a", 1), recorder.step("b", 2))
    await run.succeed()
    observer = await start_observer(retention={"traces": "1s"})
    await eventually(lambda: any(row.stored for row in stored_rows(database_url, CURSORS)))
    await eventually(lambda: not stored_rows(database_url, RECORDS, CONTENT))
    monkeypatch.setattr(servicers, "_CATCH_UP_SECONDS", 3600)
    trace = await page(observer, run.id)

    assert (list(trace.steps), trace.expired_steps, trace.missing_steps) == ([], 2, 0)
    assert trace.phases


async def test_a_long_run_loses_its_earliest_steps(start_observer, run, recorder, database, database_url, monkeypatch):
    monkeypatch.setattr(retention, "_SHORTEST_PAUSE_SECONDS", 3600)
    observer = await start_observer(retention={"traces": "1s"})
    await recorder.commit(run, recorder.step("early", 1))
    await eventually(lambda: stored_rows(database_url))
    await prune(database, time.time() + DAY, traces="1s")
    await recorder.commit(run, recorder.step("late", 2))
    await eventually(lambda: stored_rows(database_url, RECORDS))
    trace = await whole(observer, run)

    assert ([step.name for step in trace.steps], trace.expired_steps) == (["late"], 1)


async def test_an_approvers_comment_expires_as_content(observer, run, recorder, database, database_url):
    bucket, message = int(time.time()) + DAY, "bo approved pay: private: yes"
    decisions = [TraceRecord(decision={"source": source, "message": message}) for source in ("approval", "retry")]
    await recorder.commit(run, decisions[0], content_bucket=bucket)
    assert [one.message for one in (await whole(observer, run)).decisions] == [message]

    await prune(database, bucket)
    assert "private" not in repr(stored_rows(database_url))

    await recorder.commit(run, *decisions, content_bucket=1)
    assert [one.message for one in (await whole(observer, run)).decisions] == [*["bo approved pay"] * 2, message]
