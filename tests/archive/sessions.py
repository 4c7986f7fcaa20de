"""Sessions with one of everything, and all that can be read of them."""

import random

from stepwell._wire.blobs import children_of
from stepwell._wire.ids import derive_run_id
from stepwell.v1 import run_state_pb2 as runs
from stepwell.v1.run_pb2 import Run, RunError
from stepwell.v1.session_pb2 import Attribute
from tests.state.driver import TENANT, blob, checkpoint, token_event


async def turn(state, session="s", number=1, request=None, size=10, pieces=1, end="SUCCEEDED"):
    """Runs one turn, whose checkpoint has that many random leaves, and gives its run's id."""
    dice = random.Random(number)
    leaves = [blob(dice.randbytes(size)) for _ in range(pieces)]
    root = blob(b"l", *leaves)
    lease = await state.running(session, request, labels_json='{"a":1}')
    events = [token_event(f"word {index}") for index in range(70)]
    await state.commit(lease, blobs=[*leaves, root], checkpoints=[checkpoint(f"{number:04}", root)], events=events)
    outcome = runs.Outcome(error=RunError(type="Broken")) if end.startswith("FAILED") else None
    await state.release(lease, end, outcome, tools=["pay"])
    return lease.run_id


async def conversation(state, session="s"):
    await state.set_attributes(session, plan=Attribute(value_json='"gold"', pinned=True))
    await turn(state, session, 1, "first")
    await turn(state, session, 2, end="CANCELLED")
    return await turn(state, session, 3, end="FAILED ERROR")


async def start_child(state, lease, session):
    child = Run(id=derive_run_id(TENANT, session, "child"), agent="support", session_id=session)
    await state.runs.StartChild(runs.StartChildRequest(lease=lease, run=child, max_children=4))
    return child.id


async def everything(state, session="s"):
    seen, token = {"session": await state.session(session), "checkpoints": [], "blobs": {}}, ""
    while token is not None:
        page = await state.list_checkpoints(session, page_size=2, page_token=token)
        seen["checkpoints"] += page.checkpoints
        token = page.next_page_token or None
    seen["from the second"] = await state.list_checkpoints(session, namespace="", from_id="0002")
    wanted = {one.values for one in seen["checkpoints"]}
    while wanted:
        seen["blobs"] |= await state.read_blobs(list(wanted), session)
        wanted = {child for node in seen["blobs"].values() for child in children_of(node)} | wanted
        wanted -= seen["blobs"].keys()
    seen["runs"] = list((await state.find_runs(session_id=session)).runs)
    options = {"with_spec": True, "with_phases": True, "with_labels": True}
    seen["details"] = [
        await state.read(run.id, after_sequence=after, **options) for run in seen["runs"] for after in (0, 66)
    ]
    return seen
