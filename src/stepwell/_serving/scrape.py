"""Metrics whose values are in Redis, and are read only when somebody scrapes."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector

from stepwell._serving.host import Host
from stepwell.errors import Unavailable

_TIMEOUT_SECONDS = 3.0
"""This is well within a scrape's timeout, so that the process's other metrics still arrive."""

Read = Callable[[], Coroutine[Any, Any, Iterable[Metric]]]


class _ScrapeCollector(Collector):
    """Reads metrics on the service's event loop, for the thread that answers a scrape."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._loop = asyncio.get_running_loop()

    def describe(self) -> Iterable[Metric]:
        """Describe nothing. Without this the registry would collect at once, on the very loop that must answer."""
        return ()

    def collect(self) -> Iterable[Metric]:
        """Read the metrics.

        If that fails they are left out, since an autoscaler would act on an old value or on a zero.
        """
        reading = asyncio.run_coroutine_threadsafe(self._read(), self._loop)
        try:
            return reading.result(_TIMEOUT_SECONDS)
        except (TimeoutError, Unavailable):
            reading.cancel()
            return ()


def read_at_each_scrape(host: Host, read: Read) -> None:
    REGISTRY.register(collector := _ScrapeCollector(read))
    host.resources.callback(REGISTRY.unregister, collector)
