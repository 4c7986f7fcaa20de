"""What Prometheus learns of each step."""

import functools
import threading
from collections.abc import Iterable

from prometheus_client import Counter, Histogram

from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Step

_BUCKETS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300)
_SECONDS = Histogram(
    "stepwell_step_seconds", "Time that a model or a tool spent on a call.", ["kind", "name"], buckets=_BUCKETS
)
_WAIT = Histogram(
    "stepwell_step_wait_seconds", "Time before a call reached its model or tool.", ["kind"], buckets=_BUCKETS
)
_ERRORS = Counter("stepwell_step_errors", "Calls that raised an error. Each try counts.", ["kind", "name"])
_REPLAYS = Counter("stepwell_steps_replayed", "Calls that the journal, the cache or a stored reply answered.")
_TOKENS = Counter("stepwell_tokens", "Tokens of model calls.", ["tenant", "agent", "model", "type"])
_COST = Counter("stepwell_cost_usd", "The cost of model calls.", ["tenant", "agent", "model"])
_UNPRICED = Counter("stepwell_unpriced_tokens", "Tokens of models that have no price.", ["model"])

_WAITS = {kind: _WAIT.labels(kind) for kind in ("model", "tool")}
_STOPPED = ("CancelledError", "Stopped")
"""The errors of a call whose run was stopped, which say nothing of its model or tool."""

OTHER = "(other)"
_LONGEST_NAME = 128


class BoundedLabel:
    """The values of one label. Graphs, models and tenants can make up names without end, so it admits only so many."""

    def __init__(self, room: int) -> None:
        self.known: set[str] = set()
        self._room = room
        self._lock = threading.Lock()

    def label(self, name: str) -> str:
        if name not in self.known:
            with self._lock:
                if not self._room or len(name) > _LONGEST_NAME:
                    return OTHER
                self._room -= name not in self.known
                self.known.add(name)
        return name


_TOOLS, _MODELS, _TENANTS = BoundedLabel(200), BoundedLabel(50), BoundedLabel(100)


def declare_tools(names: Iterable[str]) -> None:
    """The config's tools always have series of their own, and from the start, so that a rate sees their first call."""
    for name in names:
        _TOOLS.known.add(name)
        _timing("tool", name)


def count_step(agent: str, step: Step, tenant: str) -> None:
    if step.replayed:
        _REPLAYS.inc()
        return
    kind, names = ("model", _MODELS) if step.kind == STEP_KIND_MODEL else ("tool", _TOOLS)
    seconds, errors = _timing(kind, name := names.label(step.name))
    seconds.observe(step.duration.ToNanoseconds() / 1e9)
    _WAITS[kind].observe(step.wait.ToNanoseconds() / 1e9)
    if step.HasField("error") and step.error.type not in _STOPPED:
        errors.inc()
    if kind == "model":
        usage = step.usage
        fresh, cached, output, cost, unpriced = _spending(_TENANTS.label(tenant), agent, name)
        fresh.inc(usage.input_tokens - usage.cached_tokens)
        cached.inc(usage.cached_tokens)
        # Some providers count reasoning in the total alone.
        output.inc(max(usage.total_tokens - usage.input_tokens, 0))
        cost.inc(usage.usd)
        if step.unpriced:
            unpriced.inc(usage.total_tokens)


@functools.cache
def _timing(kind: str, name: str) -> tuple[Histogram, Counter]:
    return _SECONDS.labels(kind, name), _ERRORS.labels(kind, name)


@functools.cache
def _spending(tenant: str, agent: str, model: str) -> tuple[Counter, ...]:
    tokens = (_TOKENS.labels(tenant, agent, model, type) for type in ("input", "cached_input", "output"))
    return *tokens, _COST.labels(tenant, agent, model), _UNPRICED.labels(model)
