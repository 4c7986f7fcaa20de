"""The journal of tool calls: one typed caller for each of its scripts."""

import asyncio
import hashlib
import time
from collections.abc import Iterable, Sequence
from typing import Any

from google.protobuf.descriptor import EnumDescriptor

from stepwell._archive.keys import SessionName
from stepwell._redis.database import escape
from stepwell._wire import blobs
from stepwell._wire.ids import digest
from stepwell._wire.names import numbers_of
from stepwell.errors import CallNotFound, CallNotOpen, LeaseLost
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell.v1.checkpoint_pb2 import Blob, Lease, SessionRef
from stepwell.v1.run_state_pb2 import RunRef
from stepwell.v1.tool_pb2 import ToolCall, ToolCallState
from stepwell_toolgateway.keys import Key
from stepwell_toolgateway.router import JournalRouter

_FORGOTTEN_FENCE_MS = 10 * 60_000


def _by_word(enum: EnumDescriptor) -> dict[bytes, Any]:
    """Map the word that the scripts use for each of an enum's values to its number."""
    return {word.encode(): number for word, number in numbers_of(enum).items()}


_STATES = _by_word(ToolCallState.DESCRIPTOR)
_STATE_WORDS = {value: word for word, value in _STATES.items()}
_VERDICTS = _by_word(pb.CallVerdict.DESCRIPTOR)
_EFFECTS = _by_word(tool_pb2.ToolEffect.DESCRIPTOR)
_EFFECT_WORDS = {value: word for word, value in _EFFECTS.items()}
_SUPERSEDED = pb.CallOutcome(
    failure=pb.CallFailure(message="its fallback took the call", superseded=True)
).SerializeToString()


class Journal:
    """Records each tool call before it runs and after it ends, so that a run that recovers does not repeat it."""

    def __init__(self, router: JournalRouter) -> None:
        self._router = router
        self._database = router.database

    async def begin(
        self, request: pb.BeginCallRequest, approval: tool_pb2.Approval | None = None, *, peek: bool = False
    ) -> pb.BeginCallResponse:
        """Record the intent to run a call, or say why it must not run.

        `approval` is what to ask for, unless the call has it. A peek at a call that would run gives no verdict.
        """
        lease = request.lease
        entry = pb.JournalEntry(call=request.call, origin=request.origin)
        entry.call.run_id = lease.run_id
        effect = _EFFECT_WORDS.get(request.call.effect, b"write")
        word, *rest = await self._router.in_session(
            "begin_call",
            lease,
            # A failover that lost the intent would let the write run again.
            replicated=effect == b"write" and not peek,
            epoch=lease.epoch,
            run=escape(lease.run_id),
            id=request.call.id,
            entry=entry.SerializeToString(),
            effect=effect,
            task=request.origin.task_id,
            token=request.token,
            visit=request.visit,
            failures_seen=request.failures_seen,
            retries=request.retries,
            hold=request.hold,
            replaces_a_write=request.replaces_a_write,
            busy_ms=request.busy_ms,
            peek=peek,
            unstored=request.unstored_checkpoint_id or None,
            supersede=_SUPERSEDED if request.supersede else None,
            repeated=request.repeated_outcome.SerializeToString() or None,
            approval=approval and approval.SerializeToString(),
            approval_ms=approval and _milliseconds_left(approval),
            schema=approval and request.input_schema_json,
        )
        if word == b"lease_lost":
            raise LeaseLost(f"session {lease.session_id!r} has a later writer than epoch {lease.epoch}")
        response = pb.BeginCallResponse(verdict=_VERDICTS.get(word, pb.CALL_VERDICT_UNSPECIFIED))
        if word == b"replay":
            response.outcome.ParseFromString(rest[0])
            await self._add_nodes(lease, response.outcome)
        elif rest:
            call = read_entry(*rest[0]).call
            if call.approval.state == tool_pb2.APPROVAL_STATE_APPROVED:
                response.arguments_json = call.approval.edited_arguments_json or call.arguments_json
            if call.settlement.verdict == "run_again":
                response.settlement.CopyFrom(call.settlement)
        return response

    async def take(self, begun: pb.BeginCallRequest, taker: str) -> bool:
        """Claim a try for one execution, and say whether this is the one that may run it."""
        word: bytes = await self._router.in_session(
            "take_call",
            begun.lease,
            replicated=begun.call.effect == tool_pb2.TOOL_EFFECT_WRITE,
            run=escape(begun.lease.run_id),
            id=begun.call.id,
            token=begun.token,
            taker=taker,
        )
        return word == b"yours"

    async def finish(self, request: pb.FinishCallRequest, cached: tuple[str, int] | None = None) -> bytes:
        """Record how a try ended, and return the script's reply.

        `cached` is the key under which the result answers other calls, and for how long it does.
        """
        ended = request.state in (tool_pb2.TOOL_CALL_STATE_FINISHED, tool_pb2.TOOL_CALL_STATE_FAILED)
        outcome = pb.CallOutcome(root=request.outcome.root, result=b"") if request.outcome.root else request.outcome
        word: bytes = await self._router.in_session(
            "finish_call",
            request.lease,
            run=escape(request.lease.run_id),
            id=request.call_id,
            token=request.token,
            state=_STATE_WORDS[request.state],
            outcome=outcome.SerializeToString() if ended and request.HasField("outcome") else None,
            nodes=[(blob.ref, blob.node) for blob in request.outcome.nodes],
            cached=cached,
            unhealthy=request.unhealthy,
            full=request.full_result if request.HasField("full_result") else None,
        )
        return word

    async def settle(
        self,
        run: RunRef,
        call_id: str,
        state: ToolCallState.ValueType,
        outcome: pb.CallOutcome | None,
        started_ms: int | None,
        settlement: tool_pb2.Settlement,
    ) -> ToolCall:
        """Record a person's verdict on an unknown or held call. If two give the same verdict, the first is named."""
        verdict = hashlib.blake2b(outcome.SerializeToString() if outcome else b"", digest_size=16).digest()
        stored = None
        if outcome:
            stored = outcome.SerializeToString() + pb.CallOutcome(settled_by=settlement.settled_by).SerializeToString()
        reply = await self._router.in_run(
            "settle_call",
            run,
            id=call_id,
            state=_STATE_WORDS[state],
            outcome=stored,
            digest=verdict,
            started=started_ms,
            settlement=pb.JournalEntry(call=ToolCall(settlement=settlement)).SerializeToString(),
        )
        word, *row = reply or [b"not_found"]
        if word == b"not_found":
            raise CallNotFound(f"the run has no tool call {call_id!r}; `stepwell runs calls {run.run_id}` lists them")
        call = read_entry(*row[0]).call
        if word == b"not_open":
            raise CallNotOpen(
                f"the call {call_id} of {call.tool!r} is {_STATE_WORDS[call.state].decode().upper()}; "
                "only an UNKNOWN or HELD call can be settled"
            )
        return call

    async def raise_fence(self, request: pb.RaiseFenceRequest) -> None:
        lease = request.lease
        stored = request.stored_checkpoint_id if request.HasField("stored_checkpoint_id") else None
        await self._router.in_session(
            "raise_fence", lease, epoch=lease.epoch, run=escape(lease.run_id) or None, stored=stored
        )

    async def read(self, session: SessionRef, run_id: str, call_ids: Sequence[str]) -> list[pb.JournalEntry]:
        only = dict.fromkeys(call_ids, True) or None
        rows = await self._router.in_session("read_calls", session, run=escape(run_id) or None, only=only)
        entries = [read_entry(*row) for row in rows]
        for entry in entries:
            await self._add_nodes(session, entry.outcome)
        return entries

    async def calls_of(self, run: RunRef) -> list[ToolCall]:
        return [read_entry(*row).call for row in await self._router.in_run("read_calls", run) or ()]

    async def has_open_calls(self, run: RunRef, *, approvals: bool) -> bool:
        word: bytes = await self._router.in_run("check_open", run, approvals=approvals)
        return word == b"open"

    async def full_result(self, run: RunRef, call_id: str) -> str:
        if (text := await self._router.in_run("read_full_result", run, id=call_id)) is None:
            raise CallNotFound(
                f"run {run.run_id} has no call {call_id!r} whose result was cut; its trace has the others"
            )
        return str(text, "utf-8")

    async def expire(self, lease: Lease, seconds: int, user: str, call: str) -> None:
        """Let a journal expire, and list it as `call` under its user until then.

        This is for a call from outside a run, whose journal no session's deletion will remove.
        """
        listing: dict[str, Any] = {"user": digest(user).hex(), "call": call}
        await self._router.in_session("expire_journal", lease, run=escape(lease.run_id), seconds=seconds, **listing)

    async def direct_calls(self, tenant: str, user: str, partitions: Iterable[int]) -> list[str]:
        """Return what `expire` has listed under a user."""
        each = dict.fromkeys(partitions, 0)
        found = await self._database.script_across(
            "list_direct_calls", each, tenant=escape(tenant), user=digest(user).hex()
        )
        return [call.decode() for calls in found.values() for call in calls]

    async def recall(self, session: SessionRef) -> None:
        await self._router.in_session("recall_journal", session)

    async def forget(self, lease: Lease) -> None:
        """Removes a session's journal, and the results that its calls have left in the cache."""
        name, tenant, session = (
            SessionName(lease.tenant, lease.session_id),
            escape(lease.tenant),
            escape(lease.session_id),
        )
        args = {"tenant": tenant, "session": session, "epoch": lease.epoch, "fence_ms": _FORGOTTEN_FENCE_MS}
        if await self._router.archive.forget(
            name,
            lambda stored: self._database.replicated_script("forget_journal", name.partition, stored=stored, **args),
        ):
            index = self._database.key(name.partition, Key.CACHED_BY, tenant, session)
            keys = await self._database.command("ZRANGE", index, 0, -1)
            await asyncio.gather(*(self._database.command("UNLINK", key) for key in keys))
            await self._database.command("UNLINK", index)

    async def _add_nodes(self, session: Lease | SessionRef, outcome: pb.CallOutcome) -> None:
        async def read(refs: list[bytes]) -> dict[bytes, bytes]:
            (found,) = await self._router.in_session("read_nodes", session, refs=refs)
            return {ref: node for ref, node in zip(refs, found, strict=True) if node is not None}

        if outcome.root and not outcome.nodes:
            await blobs.gather([outcome.root], nodes := dict[bytes, bytes](), read)
            outcome.nodes.extend(Blob(ref=ref, node=node) for ref, node in nodes.items())


def _milliseconds_left(approval: tool_pb2.Approval) -> int:
    """Return the time until an approval expires, which Redis counts on its own clock. 0 is for ever."""
    if not approval.HasField("expire_time"):
        return 0
    return max(1, approval.expire_time.ToMilliseconds() - round(1000 * time.time()))


def read_entry(
    stored: bytes, state: bytes, effect: bytes, created_us: int, started_ms: int, approval: bytes, outcome: bytes = b""
) -> pb.JournalEntry:
    entry = pb.JournalEntry.FromString(stored)
    entry.delegated = state == b"delegated"
    entry.call.state = _STATES[b"suspended" if entry.delegated else state]
    entry.call.effect = _EFFECTS[effect]
    entry.call.create_time.FromMicroseconds(created_us)
    if started_ms:
        entry.call.start_time.FromMilliseconds(started_ms)
    if approval:
        entry.call.approval.ParseFromString(approval)
    if outcome:
        entry.outcome.ParseFromString(outcome)
    return entry
