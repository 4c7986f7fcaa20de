"""Takes back what earlier runs of a session did, for a run that was submitted with `if_busy="rollback"`."""

import json

from stepwell.v1.checkpoint_pb2 import StoredWrite
from stepwell.v1.run_state_pb2 import Claim
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.forgotten import ForgottenCall, may_have_written, read_forgotten, write_forgotten
from stepwell_scheduler.storage.history import drop_runs
from stepwell_scheduler.storage.journal import read_journal, writes_below
from stepwell_scheduler.storage.records import ROOT


async def undo_runs(claim: Claim, checkpoints: CheckpointWriter, current: attributes.SessionAttributes) -> None:
    """Drop the runs' checkpoints, and take back what they did to the attributes."""
    undone = [record async for record in checkpoints.scan(ROOT) if record.run_id in claim.undo_run_ids]
    if undone:
        before = await attributes.as_of(checkpoints, undone[-1])
        after = await attributes.as_of(checkpoints, undone[0], with_changes=True)
        for name in before.keys() | after.keys():
            now = current.stored.get(name)
            if before.get(name) != after.get(name) and now == after.get(name) and not (now and now.pinned):
                if name in before:
                    current[name] = json.loads(before[name].value_json)
                else:
                    del current[name]
    await drop_runs(checkpoints, claim.undo_run_ids)


async def forget_undone_writes(run: RunContext, peers: Peers) -> list[StoredWrite]:
    """Give the write that guards what the undone runs have done, as after any other going back."""
    checkpoints, call, run_ids = run.checkpoints, run.checkpoints.bridge.call, run.claim.undo_run_ids
    entries = [one for id in run_ids for one in await call(read_journal(peers, checkpoints.session, id))]
    for id in run_ids:
        entries += await call(writes_below(peers, run.tenant, id))
    undone = [ForgottenCall(one.call.id, one.call.tool, fresh=True) for one in entries if may_have_written(one)]
    if not undone:
        return []
    earlier = await read_forgotten(checkpoints, await checkpoints.get(ROOT), run.id)
    return [write_forgotten(checkpoints, {one.id: one for one in (*earlier, *undone)}.values())]
