"""The W3C ids of a run's spans. A step's span has the step's own id."""

import sys

from stepwell._wire.ids import digest


def run_span_id(run_id: str, retries: int) -> str:
    """Return the id of a run's span. A run's span ends when it is final, so a retry needs another."""
    return digest("span", run_id, retries)[:8].hex()


def trace_headers() -> dict[str, str]:
    """Return the current span, as a `traceparent`. A program that has not loaded OpenTelemetry has none."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers
