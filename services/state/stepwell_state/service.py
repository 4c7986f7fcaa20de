"""Puts the state service together."""

from stepwell._concurrency.tasks import wait_for
from stepwell._redis.database import Database
from stepwell._serving.host import Host
from stepwell._serving.scrape import read_at_each_scrape
from stepwell._wire.ids import PARTITIONS
from stepwell.v1 import (
    budget_pb2,
    checkpoint_pb2,
    cluster_pb2,
    feed_pb2,
    key_check_pb2,
    key_pb2,
    outbox_pb2,
    reservation_pb2,
    run_state_pb2,
    store_pb2,
    webhook_pb2,
)
from stepwell_state.accounts import BudgetAccounts, ReservationServicer
from stepwell_state.api_keys import KeyServicer
from stepwell_state.backlog import measure_backlog
from stepwell_state.budgets import Budgets, BudgetServicer
from stepwell_state.cluster import ClusterServicer
from stepwell_state.feed import FeedServicer
from stepwell_state.hints import HintRelay
from stepwell_state.keys import Key
from stepwell_state.limits import BudgetLimits
from stepwell_state.partitions import PartitionRouter
from stepwell_state.queue_limit import QueueLimiter
from stepwell_state.runs import RunStateServicer
from stepwell_state.sessions import CheckpointServicer
from stepwell_state.store import StoreServicer
from stepwell_state.webhooks import WebhookServicer


async def setup(host: Host) -> None:
    settings = host.settings
    database = await Database.open(host, "state", Key)
    await database.script_across("mark_intact", dict.fromkeys(range(PARTITIONS), 0))
    partitions = PartitionRouter(database, settings.retention)
    read_at_each_scrape(host, lambda: measure_backlog(database, settings.retention.feed_entries))
    hints = HintRelay(database)
    host.tasks.repeat(hints.relay, 0)
    host.tasks.spawn(hints.end_streams_on(host.closing))
    # A stream that began before this would be ended at once, and have to begin again.
    await wait_for(hints.listening, 5)

    accounts = BudgetAccounts(database, BudgetLimits(settings.budgets))
    budgets = Budgets(partitions, accounts)
    runs = RunStateServicer(partitions, QueueLimiter(database, settings.queue.max_runs), accounts)
    cluster = ClusterServicer(partitions, hints, budgets, settings)
    keys = KeyServicer(database)
    host.serve(key_pb2.DESCRIPTOR, "KeyService", keys)
    host.serve(key_check_pb2.DESCRIPTOR, "KeyCheckService", keys, internal=True)
    webhooks = WebhookServicer(database)
    host.serve(webhook_pb2.DESCRIPTOR, "WebhookService", webhooks)
    host.serve(outbox_pb2.DESCRIPTOR, "OutboxService", webhooks, internal=True)
    host.serve(budget_pb2.DESCRIPTOR, "BudgetService", BudgetServicer(budgets, accounts))
    host.serve(reservation_pb2.DESCRIPTOR, "ReservationService", ReservationServicer(accounts), internal=True)
    host.serve(run_state_pb2.DESCRIPTOR, "RunStateService", runs, internal=True)
    host.serve(checkpoint_pb2.DESCRIPTOR, "CheckpointService", CheckpointServicer(partitions), internal=True)
    host.serve(cluster_pb2.DESCRIPTOR, "ClusterService", cluster, internal=True)
    host.serve(feed_pb2.DESCRIPTOR, "FeedService", FeedServicer(database, host.closing), internal=True)
    host.serve(store_pb2.DESCRIPTOR, "StoreService", StoreServicer(database), internal=True)
