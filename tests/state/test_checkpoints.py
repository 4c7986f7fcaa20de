import pytest

from stepwell._wire import blobs
from stepwell.errors import LeaseLost, SessionBusy, SessionNotFound
from stepwell.v1.checkpoint_pb2 import StoredWrite
from stepwell_state import pruning
from tests.state.driver import blob, checkpoint


def paths(response):
    return [f"{found.namespace}/{found.id}" for found in response.checkpoints]


async def test_a_checkpoints_parts_are_joined_and_listed_once_it_has_a_header(state):
    lease, early, late = await state.running(), StoredWrite(task_id="a", index=-1), StoredWrite(task_id="b")
    await state.commit(lease, checkpoints=[checkpoint("1", header=b"", writes=[early])])
    assert not (await state.list_checkpoints()).checkpoints

    await state.commit(lease, checkpoints=[checkpoint("1", parent_id="0"), checkpoint("1", header=b"", writes=[late])])

    assert (await state.list_checkpoints()).checkpoints == [checkpoint("1", parent_id="0", writes=[early, late])]


async def test_checkpoints_are_listed_newest_first_from_any_point(state):
    parts = [checkpoint(name, namespace=namespace) for namespace in ("", "a", "a|b") for name in "135"]
    await state.commit(await state.open(), checkpoints=parts)

    assert paths(await state.list_checkpoints(namespace="")) == ["/5", "/3", "/1"]
    assert paths(await state.list_checkpoints(namespace="a", from_id="3")) == ["a/3", "a/1"]
    assert paths(await state.list_checkpoints(namespace="a", from_id="4", page_size=1)) == ["a/3"]
    first = await state.list_checkpoints(page_size=5)
    second = await state.list_checkpoints(page_size=4, page_token=first.next_page_token)
    assert paths(first) + paths(second) == [f"{part.namespace}/{part.id}" for part in reversed(parts)]
    assert second.next_page_token == ""


async def test_reading_a_blob_brings_its_descendants_and_storing_it_again_costs_nothing(state):
    leaf, apart = blob(bytes(range(256))), blob(b"apart")
    branch = blob(b"branch", leaf, leaf)
    root = blob(b"root", branch, blob(b"never stored"))
    lease = await state.open()
    size = (await state.commit(lease, blobs=[leaf, apart, branch, root])).checkpoint_bytes

    assert await state.read_blobs([root.ref]) == {found.ref: found.node for found in (root, branch, leaf)}
    assert await state.read_blobs([bytes(16)]) == {}
    assert (await state.commit(lease, blobs=[leaf])).checkpoint_bytes == size


async def test_a_large_graph_of_blobs_is_read_in_several_calls(state):
    leaves = [blob(bytes([number]) * 3 * 2**20) for number in range(4)]
    root = blob(b"root", *leaves)
    await state.commit(await state.open(), blobs=[root, *leaves])

    nodes = await state.read_blobs([root.ref])
    assert len(nodes) < 5
    assert await blobs.gather([root.ref], nodes, state.read_blobs) == set()
    assert len(nodes) == 5


async def test_dropping_checkpoints_collects_the_blobs_that_nothing_reaches(state):
    shared, written, attributes, kept, early = (blob(bytes([number])) for number in range(5))
    olds = [blob(b"old %d" % number) for number in range(1200)]
    old, new = blob(b"old", shared, *olds), blob(b"new", shared)
    live = [shared, written, attributes, kept, early, new]
    remaining = [
        checkpoint("2", new, attributes=attributes.ref, writes=[StoredWrite(value=written.ref)]),
        checkpoint("3", header=b"", writes=[StoredWrite(value=early.ref)]),
    ]
    lease = await state.open()
    size = (await state.commit(lease, blobs=live, checkpoints=remaining)).checkpoint_bytes
    await state.commit(lease, blobs=[old, *olds], checkpoints=[checkpoint("1", old)])

    for _ in range(2):
        await state.drop(lease, checkpoint("1"), keep=[kept.ref])

    assert paths(await state.list_checkpoints()) == ["/2"]
    assert set(await state.read_blobs([each.ref for each in [*live, old, *olds]])) == {each.ref for each in live}
    assert (await state.session()).checkpoint_bytes == (await state.claim(await state.queued())).pruned_bytes == size


async def test_a_blob_that_a_commit_takes_up_during_a_collection_stays(state, monkeypatch):
    lease, revived, garbage = await state.open(), blob(b"revived"), blob(b"garbage")
    await state.commit(lease, blobs=[revived, garbage])
    find_garbage = pruning._find_garbage

    async def find_then_commit(*args):
        found = await find_garbage(*args)
        await state.commit(lease, 2, checkpoints=[checkpoint("1", revived)])
        return found

    monkeypatch.setattr(pruning, "_find_garbage", find_then_commit)
    await state.drop(lease)

    assert set(await state.read_blobs([revived.ref, garbage.ref])) == {revived.ref}


async def test_opening_creates_the_session_and_the_next_writer_fences_the_opener_out(state):
    with pytest.raises(SessionNotFound):
        await state.session()
    first, second = await state.open(), await state.open()
    await state.commit(second, agent="billing", checkpoints=[checkpoint("1")])
    assert (await state.session()).agent == "billing"

    claim = await state.claim(await state.queued())

    assert claim.previous_epoch == second.epoch
    for lease in (first, second):
        with pytest.raises(LeaseLost):
            await state.commit(lease)
    session = await state.session()
    assert (session.agent, session.user_id) == ("support", "ann")
    assert session.active_run_id == session.last_run_id == claim.lease.run_id


async def test_an_opening_says_which_runs_it_can_bear(state):
    lease = await state.running()
    with pytest.raises(SessionBusy):
        await state.open()
    await state.release(lease, "PAUSED INTERRUPT")
    await state.open(only_run_id=lease.run_id)
    with pytest.raises(SessionBusy, match=lease.run_id):
        await state.open(only_run_id="")
    waiting = await state.queued()
    with pytest.raises(SessionBusy, match=waiting):
        await state.open(only_run_id=lease.run_id)
    assert (await state.open()).epoch > lease.epoch
