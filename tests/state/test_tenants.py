import pytest

from stepwell._wire.ids import partition_of
from stepwell.errors import LeaseLost, RunNotFound, SessionNotFound
from stepwell.v1.checkpoint_pb2 import FindSessionsRequest, Lease
from tests.state.driver import TENANT, blob, checkpoint, session_ref


async def test_another_tenant_sees_nothing_even_in_the_same_partition(state):
    other = next(name for name in map(str, range(10**5)) if partition_of(name, "s") == partition_of(TENANT, "s"))
    lease, value = await state.running(), blob(b"secret")
    await state.commit(lease, blobs=[value], checkpoints=[checkpoint("1", value)])
    run_id = lease.run_id

    for call in (state.read(run_id, other), state.stop(run_id, "CANCEL", other), state.requeue(run_id, tenant=other)):
        with pytest.raises(RunNotFound):
            await call
    with pytest.raises(SessionNotFound):
        await state.session(tenant=other)
    assert not (await state.find_runs(other)).runs
    assert not (await state.checkpoints.FindSessions(FindSessionsRequest(tenant=other))).sessions
    await state.running(tenant=other)
    assert not (await state.list_checkpoints(tenant=other)).checkpoints
    assert not await state.read_blobs([value.ref], tenant=other)
    with pytest.raises(LeaseLost):
        await state.commit(Lease(tenant=other, session_id="s", epoch=lease.epoch, run_id=run_id))
    await state.condemn(tenant=other)
    await state.erase(tenant=other)
    assert await state.status(run_id) == "RUNNING"


async def test_ids_with_braces_colons_and_emoji_neither_collide_nor_leave_their_slot(state):
    pairs = [("a:b", "c"), ("a", "b:c"), ("a", "b%3Ac"), ("{x} y", "}{🙂} %s\0\n"), ("🙂", "🙂" * 256)]
    leases = [await state.running(session, tenant=tenant) for tenant, session in pairs]

    swept = await state.lapse()

    assert [(lease.tenant, lease.session_id) for lease in leases] == pairs
    assert sorted((lease.tenant, lease.session_id) for lease in swept.revoked) == sorted(pairs)
    assert sorted(ticket.run.tenant for ticket in swept.tickets) == sorted(tenant for tenant, _ in pairs)
    for tenant, session in pairs:
        assert [run.session_id for run in (await state.find_runs(tenant, session_id=session)).runs] == [session]
        assert (await state.session(session, tenant)).id == session
        await state.condemn(session, tenant)
        assert session_ref(session, tenant) in (await state.lapse()).deleting
