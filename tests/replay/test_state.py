"""State keeps a run's replies for its next claims, until a root checkpoint or the run's end."""

# ruff: noqa: F811

import pytest

from tests.state.conftest import start, state  # noqa: F401
from tests.state.driver import checkpoint


async def next_claim(state, lease):
    await state.release(lease, "QUEUED")
    return await state.claim(lease.run_id)


async def test_replies_are_stored_once_and_outlast_a_subgraphs_checkpoint_but_not_the_roots(state):
    lease = await state.running()
    await state.commit(lease, checkpoints=[checkpoint("1")], replies=[b"a", b"b"])
    await state.commit(lease, 1, checkpoints=[checkpoint("1")], replies=[b"a", b"b"])
    await state.commit(lease, checkpoints=[checkpoint("2", namespace="sub:1")], replies=[b"c"])
    claim = await next_claim(state, lease)
    assert claim.replies == [b"a", b"b", b"c"]

    await state.commit(claim.lease, checkpoints=[checkpoint("3")], replies=[b"d"])
    assert (await next_claim(state, claim.lease)).replies == [b"d"]


@pytest.mark.parametrize(("stop", "kept"), [("PAUSED INTERRUPT", [b"\xff\x00"]), ("FAILED ERROR", [])])
async def test_a_paused_run_keeps_its_replies_and_a_failed_one_has_none(state, stop, kept):
    lease = await state.running()
    await state.release(lease, stop, checkpoints=[checkpoint("1")], replies=[b"\xff\x00"])
    await state.requeue(lease.run_id, stop)

    assert (await state.claim(lease.run_id)).replies == kept
