import asyncio

import pytest

from stepwell.errors import InvalidArgument
from tests.state.driver import session_ref


def traces(response):
    return [entry.trace for entry in response.entries]


async def test_entries_come_in_order_until_they_are_acknowledged_and_are_then_deleted(state):
    lease = await state.running()
    for number in range(40):
        await state.commit(lease, trace=b"%d" % number, traced_records=2)

    first = await state.feed()
    assert await state.feed() == first
    assert [(entry.trace, entry.position) for entry in first.entries] == [(b"%d" % n, 2 * n) for n in range(40)]
    assert (first.entries[0].session, first.entries[0].run_id) == (session_ref(), lease.run_id)
    await state.commit(lease, trace=b"next")
    assert traces(await state.feed(dict(first.cursors))) == [b"next"]
    assert [state.redis.xlen(feed) for feed in state.redis.keys("*:feed")] == [1]


async def test_a_waiting_reader_gets_an_entry_that_arrives_meanwhile(state):
    lease = await state.running()

    async def read_until_some():
        while not (found := traces(await state.feed())):
            pass
        return found

    assert (await asyncio.gather(read_until_some(), state.commit(lease, trace=b"late")))[0] == [b"late"]


async def test_a_partition_is_leased_to_one_reader_until_its_lease_expires(state):
    await state.commit(await state.running("a"), trace=b"a")
    assert traces(await state.feed(reader="first")) == [b"a"]
    [reader_lease] = state.redis.keys("*:feed-reader")
    assert state.redis.pttl(reader_lease) > 0
    state.redis.persist(reader_lease)
    await state.commit(await state.running("b"), trace=b"b")

    second = await state.feed(reader="second")

    assert traces(second) == [b"b"]
    state.redis.delete(reader_lease)
    assert traces(await state.feed(dict(second.cursors), reader="second")) == [b"a"]


async def test_past_its_bound_the_feed_drops_its_oldest_entries_and_stops_no_run(start):
    state = await start(retention={"feed_entries": 2})
    lease = await state.running()
    for trace in (b"1", b"2", b"3"):
        await state.commit(lease, trace=trace)

    assert traces(await state.feed()) == [b"2", b"3"]


async def test_large_entries_are_handed_over_a_few_at_a_time(state):
    sent = [bytes([number]) * 5 * 2**20 for number in range(3)]
    for number, trace in enumerate(sent):
        await state.commit(await state.running(f"s{number}"), trace=trace)

    first = await state.feed()
    second = await state.feed(dict(first.cursors))

    assert len(first.entries) == 2
    assert sorted(traces(first) + traces(second)) == sent


async def test_a_malformed_cursor_is_refused(state):
    with pytest.raises(InvalidArgument):
        await state.feed({0: "+"})
