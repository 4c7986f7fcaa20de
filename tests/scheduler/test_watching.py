import pytest
import redis

from stepwell.errors import RunNotFound
from tests.support.probing import say
from tests.support.waiting import until


def test_a_live_watcher_and_a_late_one_see_the_same_events(chat):
    chat.hold("midway")
    run = chat.submit("talking", say())
    live = []
    for event in run.events():
        live.append(event)
        if event.text.endswith("w19 "):
            chat.release("midway")
    assert live == list(run.events())
    assert [event.sequence for event in live] == list(range(1, len(live) + 1))
    assert [event.kind for event in live[-3:]] == ["STEP", "UPDATE", "STATE"]


def test_a_good_cursor_gives_the_rest_and_always_the_final_state(chat):
    run = chat.submit("steps", {})
    events = list(run.events())
    assert list(run.events(after=2)) == events[2:]
    assert list(run.events(after=len(events))) == events[-1:]


@pytest.mark.parametrize("cursor", [-5, 10**9])
def test_a_cursor_that_is_not_the_runs_is_announced_as_a_gap(chat, cursor):
    run = chat.submit("steps", {})
    events = list(run.events())
    gap, *rest = run.events(after=cursor)
    assert (gap.kind, rest) == ("GAP", events)


@pytest.mark.parametrize("cursor", [0, 2, 10**9])
def test_expired_events_are_announced_as_a_gap(chat, deployment, cursor):
    run = chat.submit("steps", {})
    last = list(run.events())[-1]
    with redis.Redis.from_url(deployment.redis_url) as client:
        (log,) = [key for key in client.scan_iter(f"*{run.id}*") if client.ttl(key) > 0 and client.type(key) == b"list"]
        client.expire(log, 0)
    gap, final = run.events(after=cursor)
    assert (gap.kind, gap.sequence, final) == ("GAP", last.sequence - 1, last)


def test_a_wait_that_comes_just_after_the_end_gets_what_is_stored(chat):
    kept, deleted = (chat.submit("steps", {}) for _ in range(2))
    until(lambda: kept.get().state == deleted.get().state == "SUCCEEDED")
    deleted.delete()
    assert kept.wait() == kept.get()
    with pytest.raises(RunNotFound):
        deleted.wait()
