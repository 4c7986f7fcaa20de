"""Reports the limiters of the config's tools, which all replicas share.

Registered tools are left out, since there is no bound on their number.
"""

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from stepwell.v1.tool_pb2 import BREAKER_STATE_CLOSED, BREAKER_STATE_HALF_OPEN, BREAKER_STATE_OPEN
from stepwell_toolgateway.admission import CallAdmission

_LEVELS = {BREAKER_STATE_CLOSED: 0, BREAKER_STATE_HALF_OPEN: 1, BREAKER_STATE_OPEN: 2}


async def measure_limiters(admission: CallAdmission) -> list[Metric]:
    breakers = GaugeMetricFamily("stepwell_tool_breaker", "0 is closed, 1 half open and 2 open.", labels=["tool"])
    permits = GaugeMetricFamily("stepwell_tool_permits", "The tool's max_concurrency.", labels=["tool"])
    running = GaugeMetricFamily("stepwell_tool_permits_in_use", "Calls that hold a permit.", labels=["tool"])
    waiting = GaugeMetricFamily("stepwell_tool_calls_waiting", "Calls that wait for a permit.", labels=["tool"])
    for limits in await admission.limits(None):
        running.add_metric([limits.tool], limits.running)
        waiting.add_metric([limits.tool], limits.waiting)
        if limits.max_concurrency:
            permits.add_metric([limits.tool], limits.max_concurrency)
        if limits.breaker:
            breakers.add_metric([limits.tool], _LEVELS[limits.breaker])
    return [breakers, permits, running, waiting]
