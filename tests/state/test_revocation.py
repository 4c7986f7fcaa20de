"""State ends a holder's leases early only on evidence that it is dead."""

import pytest

from stepwell.v1 import cluster_pb2 as cluster
from stepwell.v1.scheduler_pb2 import RingMember

LONG_MS = 600_000


async def announce(state, holder, address="here:1", uptime_ms=LONG_MS):
    member = RingMember(name="a", address=address)
    request = cluster.HeartbeatRequest(member=member, lease_ms=LONG_MS, holder=holder, uptime_ms=uptime_ms)
    await state.cluster.Heartbeat(request)


async def revoke(state, holder, silent_ms=0):
    return (await state.cluster.Revoke(cluster.RevokeRequest(name="a", holder=holder, silent_ms=silent_ms))).revoked


async def taken(state):
    """Even a sweep that spares lapsed leases takes revoked ones."""
    return [lease.run_id for lease in (await state.sweep(spare_leases=True)).revoked]


async def test_a_revocation_ends_that_holders_leases_and_its_membership(state):
    await announce(state, "one")
    lease, other = await state.running(), await state.queued("other")
    await state.claim(other, holder="two")
    assert await revoke(state, "one")
    assert await taken(state) == [lease.run_id]
    beat = await state.heartbeat(lease, name="b")
    assert ([member.name for member in beat.members], list(beat.lost)) == (["b"], [lease])


@pytest.mark.parametrize(("holder", "silent_ms"), [("one", LONG_MS), ("earlier", 0)])
async def test_a_heartbeat_or_a_mistaken_holder_voids_it(state, holder, silent_ms):
    await announce(state, "one")
    await state.running()
    assert not await revoke(state, holder, silent_ms)
    assert await taken(state) == []


@pytest.mark.parametrize(
    ("address", "uptime_ms", "is_dead"), [("here:1", 0, True), ("here:2", 0, False), ("here:1", LONG_MS, False)]
)
async def test_a_process_is_dead_if_another_has_had_its_address_since_it_last_beat(state, address, uptime_ms, is_dead):
    await announce(state, "one")
    lease = await state.running()
    await announce(state, "next", address, uptime_ms)
    assert await taken(state) == [lease.run_id] * is_dead


async def test_a_sweep_says_when_the_next_timer_is_due(state):
    await state.claim(await state.queued(), lease_ms=20_000)
    assert 10_000 < (await state.sweep()).wait_ms <= 20_000


async def test_members_hear_of_activity_and_of_a_member_that_hangs_up(state):
    watcher, leaver = (
        state.cluster.Subscribe(cluster.SubscribeRequest(holder=holder, is_member=True)) for holder in ("a/1", "b/1")
    )
    heard = await watcher.read()
    await leaver.read()
    leaver.cancel()
    await state.queued()
    while not (heard.active and heard.disconnected):
        heard.MergeFrom(await watcher.read())
    watcher.cancel()
    assert heard.disconnected == ["b/1"]
