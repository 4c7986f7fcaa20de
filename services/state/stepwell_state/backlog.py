"""Measures the runs and the trace records that wait. State reports this, since their consumers may all be down."""

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from stepwell._redis.database import Database
from stepwell._wire.ids import PARTITIONS

_TIMERS = 100
"""The most due timers that are looked at in one partition, so that a scrape never holds Redis up."""


async def measure_backlog(database: Database, feed_bound: int) -> list[Metric]:
    replies = await database.script_across(
        "measure_backlog", dict.fromkeys(range(PARTITIONS), 0), timers=_TIMERS, quiet=True
    )
    runs, run_ages, entries, entry_ages, dropped, changes = zip(*replies.values(), strict=True)
    return [
        GaugeMetricFamily("stepwell_queue_depth", "Runs that could start now, and have no scheduler.", sum(runs)),
        GaugeMetricFamily("stepwell_queue_age_seconds", "The longest that one has waited.", max(run_ages) / 1000),
        GaugeMetricFamily("stepwell_feed_entries", "Entries that the observer has yet to acknowledge.", sum(entries)),
        GaugeMetricFamily("stepwell_feed_lag_seconds", "The age of the oldest of them.", max(entry_ages) / 1000),
        GaugeMetricFamily("stepwell_feed_fill_ratio", "How full the fullest partition is.", max(entries) / feed_bound),
        CounterMetricFamily("stepwell_feed_dropped", "Entries that a full feed has dropped.", sum(dropped)),
        GaugeMetricFamily("stepwell_index_backlog", "Changes that the index in SQL has yet to get.", sum(changes)),
    ]
