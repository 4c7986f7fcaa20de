"""The context of a replay, which stores nothing and can reach no service."""

from collections.abc import Callable
from typing import Any, NoReturn, cast

from stepwell._serving.batch_channel import BatchChannel
from stepwell.v1.checkpoint_pb2 import Lease
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import Claim, StoredRun
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.committer import CommitTimer
from stepwell_scheduler.storage.session_cache import SessionCache
from stepwell_scheduler.storage.trace_sink import TraceOptions


class _NoChannel:
    """Stands for the channel to a service, and refuses every call."""

    batched = direct = property(lambda self: self)

    def unary_unary(self, method: str, **_: Any) -> Callable[..., NoReturn]:
        def refuse(*_: Any, **__: Any) -> NoReturn:
            raise RuntimeError(f"a replay cannot call {method}")

        return refuse

    unary_stream = unary_unary


def offline_context(run_id: str, agent: AgentSpec, bridge: Bridge) -> RunContext:
    nowhere = cast(BatchChannel, _NoChannel())
    claim = Claim(lease=Lease(run_id=run_id), run=StoredRun(run=Run(id=run_id, trace_id="0")))
    peers = Peers(nowhere, nowhere, nowhere, waits_out_outages=False)
    checkpoints = CheckpointWriter(claim.lease, peers, CommitTimer(bridge), SessionCache(whole=True))
    checkpoints.committer.closed = True
    return RunContext.open(claim, agent, checkpoints, TraceOptions(), None)
