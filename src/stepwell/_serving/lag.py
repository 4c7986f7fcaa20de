"""Measures how late an event loop runs what is due."""

import asyncio
import time

from prometheus_client import Histogram

_LAG = Histogram(
    "stepwell_loop_lag_seconds",
    "How late a timer fired.",
    ["loop"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10),
)
_PERIOD, _IDLE_PERIOD = 0.25, 2.0
_IDLE_SHARE = 0.01
"""A process that uses less of a core than this is idle, and its probes would be much of its work."""


async def watch_lag(name: str) -> None:
    loop, lag, period = asyncio.get_running_loop(), _LAG.labels(name), _PERIOD
    while True:
        due, used = loop.time() + period, time.process_time()
        await asyncio.sleep(period)
        lag.observe(late := max(loop.time() - due, 0))
        is_idle = late < _PERIOD and time.process_time() - used < _IDLE_SHARE * period
        period = _IDLE_PERIOD if is_idle else _PERIOD
