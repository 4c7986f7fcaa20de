"""Turns what the scripts store and reply into messages, and back. `lua/lib/records.lua` describes the fields."""

import itertools
import struct
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import msgpack
from google.protobuf.timestamp_pb2 import Timestamp

from stepwell._wire.budgets import NANOS
from stepwell._wire.importing import is_partial
from stepwell.errors import InvalidArgument
from stepwell.v1 import run_pb2, session_pb2
from stepwell.v1.checkpoint_pb2 import Lease, StoredCheckpoint
from stepwell.v1.cluster_pb2 import Ticket
from stepwell.v1.run_state_pb2 import Claim, Outcome, RunRef, RunSpec, Steer, StoredEvent, StoredRun
from stepwell.v1.session_pb2 import TTL_STRATEGY_DELETE, TTL_STRATEGY_KEEP_LATEST, Attribute, Session, Ttl
from stepwell.v1.webhook_pb2 import Webhook

_Fields = dict[bytes, Any]
_PHASE = struct.Struct(">BBId")

# The failures that state itself can decide on, and so without a holder to describe them.
_FAILURES = {
    run_pb2.RUN_REASON_TIMEOUT: run_pb2.RunError(type="Timeout", message="the run passed its deadline"),
    run_pb2.RUN_REASON_CRASH_LIMIT: run_pb2.RunError(
        type="CrashLimit", message="scheduler after scheduler died while it held this run"
    ),
    run_pb2.RUN_REASON_PARENT_FAILED: run_pb2.RunError(type="ParentFailed", message="the run's parent failed"),
}
_STATUSES = {
    run_pb2.RUN_STATE_QUEUED: session_pb2.SESSION_STATUS_BUSY,
    run_pb2.RUN_STATE_RUNNING: session_pb2.SESSION_STATUS_BUSY,
    run_pb2.RUN_STATE_PAUSED: session_pb2.SESSION_STATUS_INTERRUPTED,
    run_pb2.RUN_STATE_FAILED: session_pb2.SESSION_STATUS_ERROR,
}


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, raw=True)


def to_run(packed: bytes, *, with_phases: bool = False) -> StoredRun:
    stored, view = StoredRun(), unpack(packed)
    _fill_run(stored, view)
    for state, reason, attempt, start in _PHASE.iter_unpack(view[b"record"][b"phases"]) if with_phases else ():
        stored.phases.add(state=state, reason=reason, attempt=attempt, start_time=_to_time(int(start)))
    return stored


def running_microseconds(record: _Fields) -> int:
    """Return how long a run has been RUNNING, as far as its kept phases tell."""
    phases = itertools.pairwise(_PHASE.iter_unpack(record[b"phases"]))
    return int(sum(end - start for (state, *_, start), (*_, end) in phases if state == run_pb2.RUN_STATE_RUNNING))


def tenant_of(packed: bytes) -> str:
    return unquote(unpack(packed)[b"tenant"])


def to_claim(tenant: str, view: _Fields) -> Claim:
    run, session = view[b"record"], view[b"session"]
    claim = Claim(
        lease=Lease(tenant=tenant, session_id=unquote(run[b"session"]), epoch=session[b"epoch"], run_id=view[b"id"]),
        previous_epoch=session.get(b"previous"),
        crashes=run.get(b"crashes"),
        steps_before_retry=run_pb2.Usage.FromString(run.get(b"usage_before", b"")).steps,
        unfinished_run_id=session.get(b"unfinished"),
        undo_run_ids=session.get(b"undo"),
        attributes=_to_attributes(view[b"attributes"]),
        previous_version=run.get(b"wrote_version"),
        pruned_bytes=session.get(b"pruned"),
        applied_command=run.get(b"obeyed"),
        recall_journal=session.get(b"recall"),
        replies=view.get(b"replies"),
        steers=to_steers(view.get(b"steers", ())),
        input_is_written=b"written_by" in run,
    )
    _fill_run(claim.run, view)
    if b"spec" in view:
        claim.spec.MergeFromString(view[b"spec"])
    if b"answers" in view:
        claim.MergeFromString(view[b"answers"])
    return claim


def to_steers(described: Sequence[Sequence[Any]]) -> list[Steer]:
    steers = []
    for run_id, number, packed, written in described:
        whole = RunSpec.FromString(packed)
        spec = RunSpec(input_json=whole.input_json, role=whole.role, submitter=whole.submitter)
        steers.append(Steer(run_id=run_id, number=int(number), spec=spec, written=bool(written)))
    return steers


def to_session(view: _Fields) -> Session:
    record, front = view[b"record"], view.get(b"front", {})
    attributes = _to_attributes(view[b"attributes"])
    status = _STATUSES.get(front.get(b"state"), session_pb2.SESSION_STATUS_IDLE)
    session = Session(
        id=unquote(view[b"id"]),
        agent=record.get(b"agent"),
        assistant_id=record.get(b"assistant"),
        user_id=record.get(b"user"),
        create_time=_to_time(record[b"created"]),
        attributes=attributes,
        active_run_id=view.get(b"active", ""),
        checkpoint_bytes=record[b"bytes"],
        last_run_id=record.get(b"last_run"),
        status=session_pb2.SESSION_STATUS_BUSY if is_partial(attributes) else status,
        update_time=_to_time(front.get(b"updated") or record.get(b"updated", record[b"created"])),
    )
    # A child's session lasts as long as its parent's, whatever the default was.
    if b"ttl" in record and b"child" not in record:
        session.ttl.duration.FromMicroseconds(record[b"ttl"])
        session.ttl.strategy = TTL_STRATEGY_KEEP_LATEST if b"keeps_latest" in record else TTL_STRATEGY_DELETE
        if b"expires" in record:
            session.expire_time.FromMicroseconds(record[b"expires"])
    return session


def ttl_fields(ttl: Ttl) -> list[int | bool]:
    """Return a TTL as `set_ttl` in `lua/lib/sessions.lua` takes it."""
    return [ttl.duration.ToMicroseconds(), ttl.strategy == TTL_STRATEGY_KEEP_LATEST] if ttl.HasField("duration") else []


def indexed_session(packed: bytes, status: session_pb2.SessionStatus.ValueType) -> Session:
    """Return a session as its row has it. The view of one that Redis has lost is older than its status."""
    session = to_session(unpack(packed))
    if status != session.status:
        session.status, session.active_run_id = status, ""
    return session


def to_webhook(packed: bytes) -> Webhook:
    view = unpack(packed)
    record = view[b"record"]
    return Webhook(
        id=view[b"id"],
        url=record[b"url"],
        push_config_id=record.get(b"push"),
        run_id=record[b"run"],
        segment=record[b"segment"],
        session_id=unquote(record[b"session"]),
        agent=record[b"agent"],
        assistant_id=record.get(b"assistant"),
        state=record[b"state"],
        reason=record.get(b"reason"),
        create_time=_to_time(record[b"created"]),
        failures=record[b"failures"],
        error=record.get(b"error"),
        retry_time=_to_time(1000 * view[b"due"]) if b"due" in view else None,
    )


def to_event(sequence: int, stored: bytes) -> StoredEvent:
    if stored.startswith(b"\0"):
        state, reason, segment, attempt = unpack(stored[1:])
        change = run_pb2.Event(
            kind=run_pb2.EVENT_KIND_STATE, state=state, reason=reason, segment=segment, attempt=attempt
        )
        event = StoredEvent(event=change)
    else:
        event = StoredEvent.FromString(stored)
    event.event.sequence = sequence
    return event


def to_ref(tenant: bytes, run_id: bytes) -> RunRef:
    return RunRef(tenant=unquote(tenant), run_id=run_id.decode())


def to_ticket(fields: Sequence[Any]) -> Ticket:
    tenant, run_id, agent, user, priority, crashes, ticket, child, version = fields
    return Ticket(
        run=to_ref(tenant, run_id),
        agent=agent,
        user_id=user,
        priority=priority,
        crashes=crashes,
        ready_us=ticket,
        child=bool(child),
        agent_version=version,
    )


def to_checkpoint(path: bytes, parts: bytes) -> StoredCheckpoint:
    checkpoint = StoredCheckpoint.FromString(parts)
    checkpoint.namespace, checkpoint.id = path.decode().split("\0")
    return checkpoint


def checkpoint_path(namespace: str, checkpoint_id: str) -> bytes:
    """Paths sort by namespace and then by id, and LangGraph's ids sort by time."""
    if "\0" in namespace or "\0" in checkpoint_id:
        raise InvalidArgument("a checkpoint's namespace and id cannot hold a NUL")
    return f"{namespace}\0{checkpoint_id}".encode()


def attribute_changes(attributes: Mapping[str, Attribute]) -> list[list[str]]:
    return [
        [name, f"{attribute.pinned:d}{attribute.value_json}"] if attribute.HasField("value_json") else [name]
        for name, attribute in attributes.items()
    ]


def _to_attributes(flat: list[bytes]) -> dict[str, Attribute]:
    return {
        name.decode(): Attribute(pinned=stored.startswith(b"1"), value_json=stored[1:].decode())
        for name, stored in zip(flat[::2], flat[1::2], strict=True)
    }


def _to_time(microseconds: int | None) -> Timestamp | None:
    if microseconds is None:
        return None
    return Timestamp(seconds=microseconds // 10**6, nanos=microseconds % 10**6 * 1000)


def _fill_run(stored: StoredRun, view: _Fields) -> None:
    record = view[b"record"]
    run = run_pb2.Run(
        id=view[b"id"],
        agent=record[b"agent"],
        session_id=unquote(record[b"session"]),
        user_id=record[b"user"],
        state=record[b"state"],
        reason=record.get(b"reason"),
        activity=record.get(b"activity"),
        priority=record[b"priority"],
        segment=record[b"segment"],
        attempt=record[b"attempt"],
        create_time=_to_time(record[b"created"]),
        update_time=_to_time(record[b"updated"]),
        usage=run_pb2.Usage.FromString(record.get(b"usage", b"")),
        error=_FAILURES.get(record.get(b"reason")),
        blocked_by_run_id=view.get(b"blocked_by", ""),
        agent_version=record.get(b"version"),
        assistant_id=record.get(b"assistant"),
        assistant_version=record.get(b"assistant_version"),
        start_time=_to_time(record.get(b"start")),
        deadline_time=_to_time(record.get(b"deadline")),
        parent_run_id=record.get(b"parent"),
        child_run_ids=record.get(b"children"),
        steer_run_ids=record.get(b"steers"),
        next_run_id=record.get(b"next"),
        trace_id=record.get(b"trace") or record.get(b"root", view[b"id"]).replace(b"-", b""),
    )
    if delegated := record.get(b"delegated"):
        run.child_tokens, run.child_usd = int(delegated[0]), delegated[1] / NANOS
    for before, after, time in record.get(b"version_changes", ()):
        run.version_changes.add(from_version=before, to_version=after, change_time=_to_time(time))
    if b"outcome" in view:
        outcome = Outcome.FromString(view[b"outcome"])
        if outcome.HasField("error"):
            run.error.CopyFrom(outcome.error)
        run.interrupts.extend(question.interrupt for question in outcome.questions)
        run.unknown_call_ids.extend(outcome.unknown_call_ids)
        run.paused_child_ids.extend(outcome.paused_child_ids)
        stored.questions.extend(outcome.questions)
    stored.run.CopyFrom(run)
    stored.checkpoint_id = record.get(b"checkpoint", "")
    stored.last_sequence = record[b"sequence"]
    stored.traced_records = record.get(b"traced", 0)
    stored.parent_span_id = record.get(b"span", "")
    stored.parent_checkpoint_id = record.get(b"origin", "")
    stored.retries = record.get(b"retries", 0)
    stored.undone, stored.deleted = b"undone" in record, b"deleted" in record
    stored.steered_run_id = record.get(b"steering", b"")
    stored.open_steps.extend(record.get(b"open", ()))
    stored.deleted_segments.extend(record.get(b"hidden", ()))
