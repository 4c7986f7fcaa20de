import grpc

from stepwell.v1.checkpoint_pb2 import ReadSessionRequest
from stepwell.v1.run_state_pb2 import STOP_KIND_PAUSE
from tests.state.driver import session_ref, token_event


async def test_a_ticket_reaches_the_subscribers_of_every_replica(start):
    one, other = await start(), await start()
    async with one.subscribed("a") as here, other.subscribed("b") as there:
        await one.running("claimed at once")
        await one.queued()

        tickets = (await one.sweep()).tickets
        assert len(tickets) == 1
        assert [hints.tickets for hints in await one.hints(here, there)] == [tickets, tickets]


async def test_a_stop_reaches_the_holder_alone(state):
    lease = await state.running()
    async with state.subscribed("one") as holder, state.subscribed("two") as other:
        await state.stop(lease.run_id, "PAUSE")

        mine, theirs = await state.hints(holder, other)
    assert [(order.run.run_id, order.stop) for order in mine.stops] == [(lease.run_id, STOP_KIND_PAUSE)]
    assert not theirs.stops


async def test_followers_hear_of_what_they_asked_for_but_not_of_their_own_events(state):
    lease = await state.running()
    await state.read(lease.run_id, follower="one", after_sequence=0)
    await state.read(lease.run_id, follower="watcher", after_sequence=0)
    await state.read(lease.run_id, follower="watcher")
    await state.read(lease.run_id, follower="waiter")
    async with state.subscribed("one") as a, state.subscribed("watcher") as b, state.subscribed("waiter") as c:
        await state.commit(lease)
        await state.commit(lease, events=[token_event("a")])
        assert [len(hints.changed) for hints in await state.hints(a, b, c)] == [0, 1, 0]
        await state.release(lease)
        assert [[ref.run_id for ref in hints.changed] for hints in await state.hints(a, b, c)] == [[lease.run_id]] * 3


async def test_the_ring_is_said_to_change_only_when_routing_does(state):
    beats = [{}, {"runs": 5}, {"agents": {"new": "v1"}}, {"draining": True}, {"lease_ms": 0}, {"lease_ms": 0}]
    changes = []
    async with state.subscribed() as call:
        for fields in beats:
            await state.heartbeat(**fields)
            changes += [hints.ring_changed for hints in await state.hints(call)]

    assert changes == [True, False, True, True, True, False]


async def test_a_stream_that_may_have_missed_hints_ends_and_the_next_one_works(state):
    async with state.subscribed() as call:
        state.redis.client_kill_filter(_type="pubsub")
        assert await call.read() is grpc.aio.EOF

    async with state.subscribed() as call:
        run_id = await state.queued()
        assert (await call.read()).tickets[0].run.run_id == run_id


async def test_a_sessions_follower_alone_hears_of_its_next_change_and_of_no_later_one(state):
    lease = await state.running("a b:c")
    await state.checkpoints.ReadSession(ReadSessionRequest(session=session_ref("a b:c"), follower="reader"))
    async with state.subscribed("reader") as reader, state.subscribed("other") as other:
        await state.commit(lease)
        await state.release(lease)

        mine, theirs = await state.hints(reader, other)
    assert (list(mine.changed_sessions), list(theirs.changed_sessions)) == ([session_ref("a b:c")], [])
    assert not state.redis.keys("*session-followers*")
