"""RunStateService."""

import contextlib
import functools
from typing import Any

from prometheus_client import Counter

from stepwell._auth.principal import Principal
from stepwell._redis.database import as_dict
from stepwell._wire.ids import digest, partition_of, partition_of_run
from stepwell._wire.names import state_name
from stepwell._wire.segment_ids import segment_number
from stepwell.errors import (
    DataLost,
    InvalidArgument,
    PermissionDenied,
    QueueFull,
    RequestIdReused,
    RunNotFound,
    Unavailable,
    WrongRunState,
)
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as pb
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.scheduler_pb2 import IF_BUSY_STEER
from stepwell_state import child_runs, records
from stepwell_state.accounts import BudgetAccounts
from stepwell_state.commits import commit_arguments
from stepwell_state.events import append_events
from stepwell_state.indexer import Indexer
from stepwell_state.partitions import RUN_ID, PartitionRouter, no_session, refuse_if_busy
from stepwell_state.queue_limit import QueueLimiter
from stepwell_state.ring import read_ring
from stepwell_state.run_search import find_run_of_segment, find_runs

_ACCEPTED = Counter("stepwell_runs_accepted", "Runs stored. A repeated request counts once.")

_MAX_STEERS = 16
"""How many may wait for one run. Its claim carries them all."""
_PAGE_EVENTS = 512
_PAGE_BYTES = 2 * 2**20
# Lua counts microseconds in doubles, which are exact up to the year 2255.
_LONGEST_MS = 100 * 365 * 86_400_000
_STOPS = (pb.STOP_KIND_PAUSE, pb.STOP_KIND_CANCEL, pb.STOP_KIND_TIMEOUT)


class RunStateServicer:
    """Serves RunStateService, with one script for each transition of a run."""

    def __init__(
        self, partitions: PartitionRouter, indexer: Indexer, queue_limiter: QueueLimiter, accounts: BudgetAccounts
    ) -> None:
        self._indexer = indexer
        self._partitions = partitions
        self._queue_limiter = queue_limiter
        self._accounts = accounts

    async def AcceptRun(self, request: pb.AcceptRunRequest, caller: Principal) -> pb.AcceptRunResponse:
        run, args = request.run, _accept_arguments(request)
        session = SessionRef(tenant=request.tenant, session_id=run.session_id)
        # The script has the last word, since a repeat of a run that was accepted must still find it.
        if refusal := await self._accounts.breaker_refusal(request.tenant, run.user_id, run.agent):
            args["breaker_open"] = True
        async with self._queue_limiter.admit(request.tenant) as room:
            reply = await self._partitions.on_session("accept_run", session, room=room, **args)
        refuse_if_busy(run.session_id, reply)
        match reply[0]:
            case b"foreign":
                raise no_session(run.session_id)
            case b"reused":
                raise RequestIdReused(f"this request_id made run {run.id} from a different request; use a new one")
            case b"deleted":
                raise RequestIdReused(f"this request_id made run {run.id}, which has been deleted; use a new one")
            case b"breaker_open" if refusal:
                raise refusal
            case b"queue_full":
                raise QueueFull(f"the queue is at its limit of {self._queue_limiter.limit:,} runs; submit again later")
            case b"too_many_steers":
                raise QueueFull(
                    f"run {reply[1].decode()} has {_MAX_STEERS} steers to take already; send this one later"
                )
            case b"memory_full":
                raise QueueFull("Redis is nearly out of memory; submit again later, delete sessions, or give it more")
            case b"evicting":
                # Only the index can tell a session that Redis has lost whole from one that never was.
                with contextlib.suppress(Unavailable):
                    await self._indexer.catch_up()
                raise DataLost(
                    "Redis is set to evict keys, and would lose this run; set maxmemory-policy to noeviction"
                )
            case b"other_agent":
                raise PermissionDenied("an end user may not continue a session with another agent")
            case b"accepted":
                _ACCEPTED.inc()
        if reply[2]:
            claim = self._to_claim(request.tenant, reply[2])
            return pb.AcceptRunResponse(run=claim.run.run, claim=claim)
        return pb.AcceptRunResponse(run=records.to_run(reply[1]).run)

    async def ClaimRun(self, request: pb.ClaimRunRequest, caller: Principal) -> pb.ClaimRunResponse:
        claim = functools.partial(
            self._partitions.on_run, "claim_run", request.run, only_live=True, claimant=_claimant(request.claimant)
        )
        try:
            packed = await claim()
            # The ring is in another slot than the run, so it is read apart, and only for a run that would move.
            while isinstance(packed, list):
                agent, pinned = (word.decode() for word in packed[1:])
                ring = await read_ring(self._partitions.database)
                if not ring.lets_move(agent, pinned, request.claimant.agent_version):
                    raise WrongRunState(f"run {request.run.run_id} is for another version of {agent!r}")
                packed = await claim(gone=pinned)
        except RunNotFound:
            return pb.ClaimRunResponse()
        return pb.ClaimRunResponse(claim=self._to_claim(request.run.tenant, packed))

    async def Commit(self, request: pb.CommitRequest, caller: Principal) -> pb.CommitResponse:
        lease = request.lease
        reply = await self._partitions.on_lease("commit", lease, **commit_arguments(request))
        first, stop, size, run, limits, steers = reply
        return pb.CommitResponse(
            first_sequence=first,
            stop=stop,
            checkpoint_bytes=size,
            run=records.to_run(run) if run else None,
            budgets=self._accounts.limits.terms(records.unpack(limits), lease) if limits else None,
            steers=records.to_steers(steers) if steers else None,
        )

    async def AppendEvents(self, request: pb.AppendEventsRequest, caller: Principal) -> pb.AppendEventsResponse:
        return await append_events(self._partitions.database, request)

    async def ReadRun(self, request: pb.ReadRunRequest, caller: Principal) -> pb.ReadRunResponse:
        ref = request.run
        segment = segment_number(ref.run_id) if RUN_ID.fullmatch(ref.run_id) else 1
        if segment > 1:
            ref = await find_run_of_segment(self._partitions.archive, self._indexer, ref)
        run, spec, first, events, labels = await self._partitions.on_run(
            "read_run",
            ref,
            after=request.after_sequence if request.HasField("after_sequence") else None,
            follower=request.follower or None,
            with_spec=request.with_spec,
            with_labels=request.with_labels,
            count=_PAGE_EVENTS,
            size=_PAGE_BYTES,
        )
        stored = records.to_run(run, with_phases=request.with_phases)
        if segment > stored.run.segment or (stored.deleted and not request.with_deleted):
            raise _no_run(request.run)
        return pb.ReadRunResponse(
            run=stored,
            events=[records.to_event(sequence, event) for sequence, event in enumerate(events, first)],
            spec=None if spec is None else pb.RunSpec.FromString(spec),
            labels_json={int(segment): text.decode() for segment, text in as_dict(labels).items()},
        )

    async def FindRuns(self, request: pb.FindRunsRequest, caller: Principal) -> pb.FindRunsResponse:
        return await find_runs(self._partitions.archive, self._indexer, request)

    async def RequeueRun(self, request: pb.RequeueRunRequest, caller: Principal) -> pb.RequeueRunResponse:
        if request.state not in (run_pb2.RUN_STATE_PAUSED, run_pb2.RUN_STATE_FAILED):
            raise InvalidArgument("only a PAUSED or a FAILED run can be queued again")
        verdict, packed = await self._partitions.on_run(
            "requeue_run",
            request.run,
            state=request.state,
            reason=request.reason or None,
            segment=request.segment or None,
            request=digest(request.state, request.request_id) if request.request_id else None,
            answers=pb.Claim(answers=request.answers).SerializeToString() or None,
            spec=request.amendment.spec.SerializeToString() or None,
            labels=request.amendment.labels_json or None,
            webhooks=list(request.amendment.webhooks) or None,
            only_amend=request.only_amend and request.state == run_pb2.RUN_STATE_PAUSED,
        )
        run = records.to_run(packed).run
        if verdict == b"wrong_state":
            shown = run.state == request.state and request.segment > 0
            found, wanted = (_describe_state(one.state, one.reason, one.segment * shown) for one in (run, request))
            raise WrongRunState(f"run {run.id} is {found}, not {wanted}")
        if verdict == b"moved_on":
            raise WrongRunState(f"the session of run {run.id} has moved on since it failed; submit a new run")
        return pb.RequeueRunResponse(run=run)

    async def StopRun(self, request: pb.StopRunRequest, caller: Principal) -> pb.StopRunResponse:
        if request.stop not in _STOPS:
            raise InvalidArgument("a stop is PAUSE, CANCEL or TIMEOUT")
        packed = await self._partitions.on_run(
            "stop_run", request.run, stop=request.stop, segment=request.segment or None, undo=request.undo
        )
        if (stored := records.to_run(packed)).deleted:
            raise _no_run(request.run)
        return pb.StopRunResponse(run=stored.run, undone=stored.undone)

    async def RemoveRun(self, request: pb.RemoveRunRequest, caller: Principal) -> pb.RemoveRunResponse:
        run_id = request.run.run_id
        match await self._partitions.on_run("remove_run", request.run, segment=request.segment or None):
            case b"child":
                raise WrongRunState(f"run {run_id} is a child, which its parent may need; delete the parent")
            case b"unfinished":
                raise WrongRunState(f"run {run_id} or a child of it has not ended; wait for it, or cancel it")
        return pb.RemoveRunResponse()

    async def StartChild(self, request: pb.StartChildRequest, caller: Principal) -> pb.StartChildResponse:
        response = await child_runs.start_child(self._partitions, request)
        _ACCEPTED.inc(response.started)
        return response

    async def ShareLimits(self, request: pb.ShareLimitsRequest, caller: Principal) -> pb.ShareLimitsResponse:
        return await child_runs.share_limits(self._partitions, request)

    def _to_claim(self, tenant: str, packed: bytes) -> pb.Claim:
        claim = records.to_claim(tenant, view := records.unpack(packed))
        claim.budgets.CopyFrom(self._accounts.limits.terms(view, claim.lease))
        return claim


def _accept_arguments(request: pb.AcceptRunRequest) -> dict[str, Any]:
    run = request.run
    if not RUN_ID.fullmatch(run.id) or partition_of_run(run.id) != partition_of(request.tenant, run.session_id):
        raise InvalidArgument(f"run id {run.id[:80]!r} is not a UUID that ends with its session's partition")
    if not (0 <= request.delay_ms <= _LONGEST_MS and 0 <= request.timeout_ms <= _LONGEST_MS):
        raise InvalidArgument("a run's delay and timeout must be between 0 and 100 years")
    return {
        "run": run.id,
        "record": {
            "agent": run.agent,
            "assistant": run.assistant_id or None,
            "assistant_version": run.assistant_version or None,
            "user": run.user_id,
            "priority": run.priority,
            "fingerprint": digest(request.fingerprint),
            "trace": run.trace_id or None,
            "span": request.parent_span_id or None,
            "webhooks": list(request.webhooks) or None,
            "supersedes": request.supersedes or None,
            "is_steer": request.if_busy == IF_BUSY_STEER or None,
        },
        "labels": request.labels_json or None,
        "ephemeral": request.ephemeral or None,
        "spec": request.spec.SerializeToString(),
        "only_user": run.user_id if request.only_own_session else None,
        "first_attributes": records.attribute_changes(request.first_attributes) or None,
        "only_same_agent": request.only_same_agent,
        "if_busy": request.if_busy,
        "max_steers": _MAX_STEERS,
        "delay_ms": request.delay_ms,
        "timeout_ms": request.timeout_ms,
        "claimant": _claimant(request.claimant) if request.HasField("claimant") else None,
    }


def _no_run(ref: pb.RunRef) -> RunNotFound:
    return RunNotFound(f"no run {ref.run_id!r}")


def _claimant(claimant: pb.Claimant) -> dict[str, Any]:
    if not claimant.holder or not claimant.token or claimant.lease_ms <= 0:
        raise InvalidArgument("a claimant needs a holder, a token and a positive lease_ms")
    return {
        "holder": claimant.holder,
        "token": claimant.token,
        "lease_ms": claimant.lease_ms,
        "version": claimant.agent_version or None,
    }


def _describe_state(state: run_pb2.RunState.ValueType, reason: run_pb2.RunReason.ValueType, segment: int) -> str:
    return state_name(state, reason) + (f" in segment {segment}" if segment else "")
