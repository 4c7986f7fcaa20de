"""Puts the state service together."""

from stepwell._serving.database import Database
from stepwell._serving.host import Host
from stepwell._serving.tasks import wait_for
from stepwell.v1 import checkpoint_pb2, cluster_pb2, feed_pb2, run_state_pb2, store_pb2
from stepwell_state.cluster import ClusterServicer
from stepwell_state.feed import FeedServicer
from stepwell_state.hints import Hints
from stepwell_state.keys import Key
from stepwell_state.partitions import Partitions
from stepwell_state.queue_bound import QueueBound
from stepwell_state.runs import RunStateServicer
from stepwell_state.sessions import CheckpointServicer
from stepwell_state.store import StoreServicer


async def setup(host: Host) -> None:
    settings = host.settings
    database = await Database.open(host, "state", Key)
    partitions = Partitions(database, settings.retention)
    hints = Hints(database)
    host.tasks.repeat(hints.relay, 0)
    host.tasks.spawn(hints.end_streams_on(host.closing))
    # A stream that began before this would be ended at once, and have to begin again.
    await wait_for(hints.listening, 5)

    runs = RunStateServicer(partitions, QueueBound(database, settings.queue.max_runs))
    host.serve(run_state_pb2.DESCRIPTOR, "RunStateService", runs, internal=True)
    host.serve(checkpoint_pb2.DESCRIPTOR, "CheckpointService", CheckpointServicer(partitions), internal=True)
    host.serve(cluster_pb2.DESCRIPTOR, "ClusterService", ClusterServicer(partitions, hints, settings), internal=True)
    host.serve(feed_pb2.DESCRIPTOR, "FeedService", FeedServicer(database, host.closing), internal=True)
    host.serve(store_pb2.DESCRIPTOR, "StoreService", StoreServicer(database), internal=True)
