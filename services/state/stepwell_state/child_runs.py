"""Child runs, and the limits that they share with their root."""

from stepwell._redis.database import escape
from stepwell._wire.budgets import to_amount, to_cost
from stepwell._wire.ids import partition_of, partition_of_run
from stepwell.errors import ChildLimitReached, InvalidArgument, RunNotFound
from stepwell.v1 import run_state_pb2 as pb
from stepwell_state import records
from stepwell_state.partitions import RUN_ID, PartitionRouter


async def start_child(partitions: PartitionRouter, request: pb.StartChildRequest) -> pb.StartChildResponse:
    """Store a child run, or find it.

    No queue limit and no breaker refuses a child, since it is part of a run that has been accepted.
    """
    lease, run = request.lease, request.run
    homes = {partition_of(lease.tenant, session_id) for session_id in (lease.session_id, run.session_id)}
    if not RUN_ID.fullmatch(run.id) or homes != {partition_of_run(run.id)} or run.session_id == lease.session_id:
        raise InvalidArgument("a child needs an id and a session of its own, both in its parent's partition")
    verdict, *found = await partitions.on_lease(
        "start_child",
        lease,
        child=run.id,
        child_session=escape(run.session_id),
        agent=run.agent,
        version=run.agent_version or None,
        spec=request.spec.SerializeToString(),
        timeout_ms=request.timeout_ms or None,
        span=request.parent_span_id or None,
        origin=request.parent_checkpoint_id or None,
        max_children=request.max_children,
        task=request.task_id or None,
        visit=request.visit,
        replaces=request.replaces_a_child,
        may_diverge=request.may_diverge,
    )
    if verdict == b"diverged":
        return pb.StartChildResponse(diverged=True, task_children=found[0])
    if verdict == b"deleted":
        raise RunNotFound(f"the child run {run.id} has been deleted")
    if verdict == b"too_many":
        raise ChildLimitReached(f"the run has started its limit of {request.max_children} children")
    return pb.StartChildResponse(run=records.to_run(found[0]).run, started=verdict == b"started", stop=found[1])


async def share_limits(partitions: PartitionRouter, request: pb.ShareLimitsRequest) -> pb.ShareLimitsResponse:
    """Record what a run takes of its root's limits, and return what the other runs under that root take."""
    own = request.share
    share = {
        "number": request.number,
        "steps": own.steps,
        "spent": to_amount(own.spent),
        "reserved": to_amount(own.reserved),
    }
    steps, spent, reserved, outside = await partitions.on_lease("share_limits", request.lease, share=share)
    others = pb.Share(steps=steps, spent=to_cost(spent), reserved=to_cost(reserved))
    return pb.ShareLimitsResponse(others=others, session_spent=to_cost(outside))
