"""Takes back what earlier runs of a session did, after `if_busy="rollback"` or a cancel with a rollback."""

import json
from collections.abc import Sequence

from stepwell.v1.checkpoint_pb2 import StoredWrite
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.forgotten import ForgottenCall, may_have_written, read_forgotten, write_forgotten
from stepwell_scheduler.storage.history import drop_runs
from stepwell_scheduler.storage.journal import read_journal, writes_below
from stepwell_scheduler.storage.records import ROOT


async def undo_runs(
    run_ids: Sequence[str], checkpoints: CheckpointWriter, current: attributes.SessionAttributes
) -> bool:
    """Drop the runs' checkpoints, and take back what they did to the attributes. Say whether that could be done.

    A run that succeeds as it is cancelled may have pruned the state that it began from. Undoing it would leave none.
    """
    undone = [record async for record in checkpoints.scan(ROOT) if record.run_id in run_ids]
    if undone:
        if base_id := undone[-1].parent_id:
            base = await checkpoints.get(ROOT, base_id)
            if base is None or not await checkpoints.is_whole(base):
                return False
        before = await attributes.as_of(checkpoints, undone[-1])
        after = await attributes.as_of(checkpoints, undone[0], with_changes=True)
        for name in before.keys() | after.keys():
            now = current.stored.get(name)
            if before.get(name) != after.get(name) and now == after.get(name) and not (now and now.pinned):
                if name in before:
                    current[name] = json.loads(before[name].value_json)
                else:
                    del current[name]
    await drop_runs(checkpoints, run_ids)
    return True


async def forget_undone_writes(
    run_ids: Sequence[str], checkpoints: CheckpointWriter, peers: Peers
) -> list[StoredWrite]:
    """Give the write that guards what the undone runs have done, as after any other going back."""
    call, lease = checkpoints.bridge.call, checkpoints.committer.lease
    entries = [one for id in run_ids for one in await call(read_journal(peers, checkpoints.session, id))]
    for id in run_ids:
        entries += await call(writes_below(peers, lease.tenant, id))
    undone = [ForgottenCall(one.call.id, one.call.tool, fresh=True) for one in entries if may_have_written(one)]
    if not undone:
        return []
    earlier = await read_forgotten(checkpoints, await checkpoints.get(ROOT), lease.run_id)
    return [write_forgotten(checkpoints, {one.id: one for one in (*earlier, *undone)}.values())]
