"""What Prometheus learns of each step."""

from prometheus_client import Histogram

from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Step

_SECONDS = Histogram(
    "stepwell_step_seconds",
    "Time that a model or a tool spent on a call.",
    ["kind", "name"],
    buckets=(0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300),
)


def count_step(agent: str, step: Step) -> None:
    kind = "model" if step.kind == STEP_KIND_MODEL else "tool"
    _SECONDS.labels(kind, step.name).observe(step.duration.ToNanoseconds() / 1e9)
