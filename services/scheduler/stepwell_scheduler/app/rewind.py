"""What becomes of a session's writes when an edit, a rollback or a fork makes its graph forget them."""

from collections.abc import Collection, Mapping

from stepwell._config.tools import ToolPolicy
from stepwell.errors import WritesNotAcknowledged
from stepwell.v1 import tool_pb2
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint, StoredWrite
from stepwell.v1.journal_pb2 import JournalEntry, ReadCatalogRequest
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.forgotten import ForgottenCall, may_have_written, read_forgotten, write_forgotten
from stepwell_scheduler.storage.journal import read_journal, writes_below
from stepwell_scheduler.storage.records import COPIED_WRITES, FORGOTTEN, ROOT, last_write


class Rewind:
    """Going back from a session's newest checkpoint to another, and the writes that the graph would forget by it."""

    def __init__(self, checkpoints: CheckpointReader, target: StoredCheckpoint, peers: Peers) -> None:
        self._checkpoints = checkpoints
        self._target = target
        self._peers = peers
        self._entries: list[JournalEntry] | None = None
        self._accounted_for: set[str] = set()
        """The calls that the target knows of, and those that a later call has replayed."""
        self._idempotent: list[tool_pb2.ToolCall] = []
        """The later calls that need no acknowledgement, since a repeat gets the same key."""

    async def later_writes(self) -> list[tool_pb2.ToolCall]:
        checkpoints = self._checkpoints
        if (head := await checkpoints.get(ROOT)) is None:
            return []
        delegated = await self._later_writes_of_children(head)
        if not (writes := await self._writes()):
            return [call for call in delegated if call.effect == tool_pb2.TOOL_EFFECT_WRITE]
        # A checkpoint's state knows of the calls that started from its ancestors, and of no others.
        known_then = {ancestor.id async for ancestor in checkpoints.ancestors(self._target)}
        known_now = {head.id} | {ancestor.id async for ancestor in checkpoints.ancestors(head)}
        self._accounted_for = {one.call.id for one in writes if one.origin.checkpoint_id in known_then}
        self._accounted_for |= {one.origin.repeats_call_id for one in writes if not one.call.HasField("approval")}
        lost = known_now - known_then
        later = [one.call for one in writes if one.origin.checkpoint_id in lost]
        self._idempotent = [call for call in later if call.effect == tool_pb2.TOOL_EFFECT_IDEMPOTENT]
        return [call for call in later + delegated if call.effect == tool_pb2.TOOL_EFFECT_WRITE]

    async def _later_writes_of_children(self, head: StoredCheckpoint) -> list[tool_pb2.ToolCall]:
        lost = {head.id: head.run_id}
        known, passed = self._checkpoints.ancestors(self._target), self._checkpoints.ancestors(head)
        # Ids fall along both lines, so the walk ends where they meet.
        nearest = await anext(known, None)
        async for record in passed:
            while nearest and nearest.id > record.id:
                nearest = await anext(known, None)
            if nearest and nearest.id == record.id:
                break
            lost[record.id] = record.run_id
        tenant, run_ids = self._checkpoints.session.tenant, filter(None, dict.fromkeys(reversed(lost.values())))
        return [one.call for id in run_ids for one in await writes_below(self._peers, tenant, id, lost)]

    async def check(
        self, acknowledged: Collection[str], policies: Mapping[str, ToolPolicy] | None
    ) -> list[StoredWrite]:
        """Refuses to pass a write that is not acknowledged, and gives what the new checkpoint must hold.

        With `policies`, a call whose tool has no declared effect may be passed, and is guarded from then on.
        """
        passed = refused = [call for call in await self.later_writes() if call.id not in acknowledged]
        if passed and policies is not None:
            declared = await declared_tools(self._peers, self._checkpoints.session.tenant, policies)
            refused = [call for call in passed if call.tool in declared]
        if refused:
            calls = ", ".join(f"{call.id} ({call.tool})" for call in refused)
            raise WritesNotAcknowledged(f"the graph would forget writes, and could repeat them; acknowledge: {calls}")
        head, passed = await self._checkpoints.get(ROOT), passed + self._idempotent
        if not (passed or last_write(head, FORGOTTEN) or last_write(self._target, FORGOTTEN)):
            return last_write(head, COPIED_WRITES)
        # What was fresh for the last run is so again only if that run is being undone.
        undone_run = head.run_id if head and head.id != self._target.id else ""
        earlier = await read_forgotten(self._checkpoints, head, undone_run)
        forgotten = {one.id: one for one in earlier if one.id not in self._accounted_for and one.id not in acknowledged}
        forgotten |= {call.id: ForgottenCall(call.id, call.tool, fresh=True) for call in passed}
        return [*last_write(head, COPIED_WRITES), write_forgotten(self._checkpoints, forgotten.values())]

    async def copied_writes(self) -> list[StoredWrite]:
        """Give what a fork must hold, so that going back in it is guarded as it is in its source."""
        entries = [entry.SerializeToString() for entry in await self._writes()]
        return (
            [StoredWrite(channel=COPIED_WRITES, value=self._checkpoints.cache.values.encode(entries))]
            if entries
            else []
        )

    async def _writes(self) -> list[JournalEntry]:
        """Give the session's calls that may have taken effect, with those that it inherited as a fork."""
        if self._entries is None:
            checkpoints = self._checkpoints
            entries = list(await read_journal(self._peers, checkpoints.session))
            inherited = last_write(await checkpoints.get(ROOT), COPIED_WRITES)
            for copied in await checkpoints.decode([one.value for one in inherited]):
                entries[:0] = map(JournalEntry.FromString, copied)
            self._entries = list(filter(may_have_written, entries))
        return self._entries


async def declared_tools(peers: Peers, tenant: str, policies: Mapping[str, ToolPolicy]) -> set[str]:
    catalog = await peers.journal.ReadCatalog(ReadCatalogRequest(tenant=tenant))
    registered = {name: ToolPolicy.model_validate_json(text) for name, text in catalog.policies_json.items()}
    # A Python tool's decorator declares its effect.
    decorated = {tool.name for tool in catalog.tools if tool.source == "python"}
    return decorated | {name for name, policy in (*policies.items(), *registered.items()) if policy.effect}
