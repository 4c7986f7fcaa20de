"""Measures how late an event loop runs what is due."""

import asyncio

from prometheus_client import Histogram

_LAG = Histogram(
    "stepwell_loop_lag_seconds",
    "How late a timer fired.",
    ["loop"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10),
)
_PERIOD = 0.25


async def watch_lag(name: str) -> None:
    loop, lag = asyncio.get_running_loop(), _LAG.labels(name)
    while True:
        due = loop.time() + _PERIOD
        await asyncio.sleep(_PERIOD)
        lag.observe(max(loop.time() - due, 0))
