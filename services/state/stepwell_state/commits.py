"""Converts a commit to its script's arguments. This is the hot path: a run makes one at each superstep."""

from typing import Any

from stepwell._wire.blobs import REF_SIZE
from stepwell._wire.budgets import to_amount, to_nanos
from stepwell.errors import InvalidArgument
from stepwell.v1 import run_pb2
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.feed_pb2 import FeedEntry
from stepwell.v1.run_state_pb2 import CommitRequest, Release
from stepwell_state import records

_RELEASED_STATES = set(run_pb2.RunState.values()) - {run_pb2.RUN_STATE_UNSPECIFIED, run_pb2.RUN_STATE_RUNNING}


def commit_arguments(request: CommitRequest) -> dict[str, Any]:
    """Return the script's arguments, and empty the ids of the request's checkpoints on the way.

    Everything is checked here, since Redis cannot undo half a script.
    """
    if request.number < 1:
        raise InvalidArgument("a lease's commits are numbered from 1")
    args: dict[str, Any] = {
        "number": request.number,
        "blobs": [_checked_blob(blob.ref, blob.node) for blob in request.blobs],
        "events": [event.SerializeToString() for event in request.events],
        "checkpoints": [],
    }
    for part in request.checkpoints:
        path, listed = records.checkpoint_path(part.namespace, part.id), bool(part.header)
        if listed and not part.namespace:
            args["root"] = part.id
        # The path holds both.
        part.namespace = part.id = ""
        args["checkpoints"].append((path, part.SerializeToString(), listed))
    if request.HasField("usage"):
        args["usage"] = request.usage.SerializeToString()
        if request.usage.total_tokens:
            args["spent"] = request.usage.total_tokens, to_nanos(request.usage.usd)
    if request.activity or request.HasField("usage"):
        args["activity"] = request.activity
        if request.open_steps:
            args["open"] = list(request.open_steps)
    if request.trace:
        lease = request.lease
        session = SessionRef(tenant=lease.tenant, session_id=lease.session_id)
        args["trace"] = FeedEntry(session=session, run_id=lease.run_id, trace=request.trace).SerializeToString()
        args["traced"] = request.traced_records
    if request.replies:
        args["replies"] = list(request.replies)
    if request.last_steer:
        args["last_steer"] = request.last_steer
    if request.taken_steers:
        args["taken_steers"] = list(request.taken_steers)
    if request.written_steers:
        args["written_steers"] = list(request.written_steers)
    if request.tools:
        args["tools"] = list(request.tools)
    if request.attributes:
        args["attributes"] = records.attribute_changes(request.attributes)
    if request.cleaned_up:
        args["cleaned_up"] = True
    if request.applied_command:
        args["applied_command"] = True
    if request.HasField("value_terms"):
        if len(request.value_terms) % 8:
            raise InvalidArgument("the value terms are malformed")
        args["value_terms"] = request.value_terms
    if request.agent:
        args["agent"], args["assistant"] = request.agent, request.assistant_id or None
    if request.HasField("release") and request.lease.run_id:
        args["release"] = _release(request.release)
    return args


def _checked_blob(ref: bytes, node: bytes) -> tuple[bytes, bytes]:
    if len(ref) != REF_SIZE or len(node) < 4 + REF_SIZE * int.from_bytes(node[:4]):
        raise InvalidArgument(f"blob {ref[:REF_SIZE].hex()} is malformed")
    return ref, node


def _release(release: Release) -> dict[str, Any]:
    if release.state not in _RELEASED_STATES:
        raise InvalidArgument("a run is released as QUEUED, PAUSED, SUCCEEDED, FAILED or CANCELLED")
    shortfall = release.shortfall
    need = to_amount(shortfall.need)
    return {
        "state": release.state,
        "reason": release.reason or None,
        "outcome": release.outcome.SerializeToString() or None,
        "awaits": dict(release.awaited_segments) or None,
        "shortfall": {"scope": shortfall.scope, "id": shortfall.id, "need": need} if shortfall.scope else None,
    }
