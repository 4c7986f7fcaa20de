"""Puts the state service together."""

import functools

from stepwell._archive import mover
from stepwell._archive.archive import Archive
from stepwell._archive.keys import ArchiveKey
from stepwell._concurrency.tasks import wait_for
from stepwell._redis.database import Database
from stepwell._redis.migration import migrate
from stepwell._serving.host import Host
from stepwell._serving.scrape import read_at_each_scrape
from stepwell._sql.database import SqlDatabase
from stepwell.v1 import (
    assistant_record_pb2,
    budget_pb2,
    checkpoint_pb2,
    cluster_pb2,
    cron_record_pb2,
    feed_pb2,
    key_check_pb2,
    key_pb2,
    outbox_pb2,
    reservation_pb2,
    run_state_pb2,
    store_pb2,
    upgrade_pb2,
    user_record_pb2,
    webhook_pb2,
)
from stepwell_state import indexer, retention
from stepwell_state.accounts import BudgetAccounts, ReservationServicer
from stepwell_state.api_keys import KeyServicer
from stepwell_state.assistants import AssistantRecordServicer
from stepwell_state.backlog import measure_backlog
from stepwell_state.budgets import Budgets, BudgetServicer
from stepwell_state.cluster import ClusterServicer
from stepwell_state.crons import CronRecordServicer
from stepwell_state.feed import FeedServicer
from stepwell_state.hints import HintRelay
from stepwell_state.keys import Key
from stepwell_state.limits import BudgetLimits
from stepwell_state.migration import migrate_from_format_1
from stepwell_state.partitions import PartitionRouter
from stepwell_state.queue_limit import QueueLimiter
from stepwell_state.repair import repair_partition
from stepwell_state.runs import RunStateServicer
from stepwell_state.sessions import CheckpointServicer
from stepwell_state.store import SWEEP_MINUTES, StoreServicer
from stepwell_state.tables import ARCHIVE
from stepwell_state.unfinished_runs import UnfinishedRunServicer
from stepwell_state.user_records import UserRecordServicer
from stepwell_state.webhooks import WebhookServicer


async def setup(host: Host) -> None:
    settings = host.settings
    database = await Database.open(host, "state", Key, ArchiveKey)
    sql = await SqlDatabase.open(host, "state", required=not database.is_ready)
    archive = Archive(database, sql, ARCHIVE)
    partitions = PartitionRouter(archive, settings.retention, ttl := settings.checkpointer.ttl)
    index = indexer.Indexer(archive)
    await archive.start(host.tasks, functools.partial(repair_partition, partitions))
    await migrate(database, lambda: migrate_from_format_1(archive, index))
    paced = database.activity.paced
    host.tasks.repeat(paced(index.sweep), indexer.PAUSE_SECONDS)
    host.tasks.repeat(paced(mover.Mover(archive, settings.retention.hot).sweep_if_due), mover.PAUSE_SECONDS)
    expiry = retention.Retention(partitions, settings.retention)
    host.tasks.repeat(paced(expiry.sweep), retention.PAUSE_SECONDS)
    host.tasks.repeat(lambda: expiry.sweep_ttls(ttl.sweep_limit), 60 * ttl.sweep_interval_minutes)
    read_at_each_scrape(host, lambda: measure_backlog(database, settings.retention.feed_entries))
    hints = HintRelay(database, host.tasks)
    host.tasks.repeat(hints.relay, 0)
    host.tasks.repeat(hints.report_activity, 0)
    host.tasks.spawn(hints.end_streams_on(host.closing))
    # A stream that began before this would be ended at once, and have to begin again.
    await wait_for(hints.listening, 5)

    store = StoreServicer(sql, host.tasks)
    if settings.store.index:
        await store.vectors.check()
    host.tasks.repeat(store.sweep, 60 * (settings.store.ttl.sweep_interval_minutes or SWEEP_MINUTES))

    accounts = BudgetAccounts(database, BudgetLimits(settings.budgets))
    budgets = Budgets(partitions, accounts)
    runs = RunStateServicer(partitions, index, QueueLimiter(database, settings.queue.max_runs), accounts)
    cluster = ClusterServicer(partitions, index, hints, budgets, settings)
    keys = KeyServicer(database, host.access)
    host.serve(key_pb2.DESCRIPTOR, "KeyService", keys)
    host.serve(key_check_pb2.DESCRIPTOR, "KeyCheckService", keys, internal=True)
    webhooks = WebhookServicer(partitions)
    host.serve(webhook_pb2.DESCRIPTOR, "WebhookService", webhooks)
    host.serve(outbox_pb2.DESCRIPTOR, "OutboxService", webhooks, internal=True)
    host.serve(budget_pb2.DESCRIPTOR, "BudgetService", BudgetServicer(budgets, accounts))
    host.serve(reservation_pb2.DESCRIPTOR, "ReservationService", ReservationServicer(accounts), internal=True)
    host.serve(run_state_pb2.DESCRIPTOR, "RunStateService", runs, internal=True)
    host.serve(checkpoint_pb2.DESCRIPTOR, "CheckpointService", CheckpointServicer(partitions, index), internal=True)
    host.serve(assistant_record_pb2.DESCRIPTOR, "AssistantRecordService", AssistantRecordServicer(sql), internal=True)
    host.serve(cluster_pb2.DESCRIPTOR, "ClusterService", cluster, internal=True)
    host.serve(feed_pb2.DESCRIPTOR, "FeedService", FeedServicer(database, host.closing), internal=True)
    host.serve(upgrade_pb2.DESCRIPTOR, "UnfinishedRunService", UnfinishedRunServicer(sql, index), internal=True)
    host.serve(store_pb2.DESCRIPTOR, "StoreService", store, internal=True)
    host.serve(cron_record_pb2.DESCRIPTOR, "CronRecordService", CronRecordServicer(sql, settings.crons), internal=True)
    host.serve(user_record_pb2.DESCRIPTOR, "UserRecordService", UserRecordServicer(partitions, accounts), internal=True)
