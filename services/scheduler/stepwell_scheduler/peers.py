"""The stubs of the services that a scheduler calls."""

import functools
from typing import TYPE_CHECKING, Any, cast

import grpc

from stepwell._serving.batch_channel import BatchChannel
from stepwell.v1.assistant_record_pb2_grpc import AssistantRecordServiceStub
from stepwell.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from stepwell.v1.cluster_pb2_grpc import ClusterServiceStub
from stepwell.v1.cron_record_pb2_grpc import CronRecordServiceStub
from stepwell.v1.direct_usage_pb2_grpc import DirectUsageServiceStub
from stepwell.v1.feed_pb2_grpc import TraceAdminServiceStub
from stepwell.v1.journal_pb2_grpc import JournalServiceStub
from stepwell.v1.outbox_pb2_grpc import OutboxServiceStub
from stepwell.v1.reservation_pb2_grpc import ReservationServiceStub
from stepwell.v1.run_state_pb2_grpc import RunStateServiceStub
from stepwell.v1.store_pb2_grpc import StoreServiceStub
from stepwell.v1.upgrade_pb2_grpc import UnfinishedRunServiceStub
from stepwell.v1.user_record_pb2_grpc import UserRecordServiceStub

if TYPE_CHECKING:
    from stepwell.v1.run_state_pb2_grpc import RunStateServiceAsyncStub


class Peers:
    """The stubs of state, the gateway and the observer.

    A run's calls wait out an outage of any length, where a client's call fails.
    """

    def __init__(
        self, state: BatchChannel, gateway: BatchChannel, observer: BatchChannel, *, waits_out_outages: bool
    ) -> None:
        def channel(peer: BatchChannel) -> grpc.aio.Channel:
            return cast(grpc.aio.Channel, _WithoutDeadline(peer)) if waits_out_outages else peer.batched

        self.runs: RunStateServiceAsyncStub = RunStateServiceStub(channel(state))
        self.assistants = AssistantRecordServiceStub(channel(state))
        self.checkpoints = CheckpointServiceStub(channel(state))
        self.store = StoreServiceStub(channel(state))
        self.reservations = ReservationServiceStub(channel(state))
        self.user_records = UserRecordServiceStub(channel(state))
        self.unfinished_runs = UnfinishedRunServiceStub(channel(state))
        self.crons = CronRecordServiceStub(channel(state))
        self.cluster = ClusterServiceStub(state.batched)
        self.outbox = OutboxServiceStub(state.batched)
        self.journal = JournalServiceStub(channel(gateway))
        self.executor = JournalServiceStub(gateway.direct)
        """For ExecuteCall, which lasts as long as its tool, and so cannot share a batch's stream."""
        self.direct_usage = DirectUsageServiceStub(channel(observer))
        self.traces = TraceAdminServiceStub(channel(observer))


class _WithoutDeadline:
    """A channel whose calls have no deadline."""

    def __init__(self, channel: BatchChannel) -> None:
        self._channel = channel

    def unary_unary(self, method: str, **options: Any) -> Any:
        return functools.partial(self._channel.unary_unary(method, **options), timeout=None)
