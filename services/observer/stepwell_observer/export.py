"""Sends what the feed brings to an OTLP receiver, as spans with the ids that schedulers gave them.

This module needs the extra `otlp`, so it is loaded only when an endpoint is set.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import structlog
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Span, StatusCode, Tracer

from stepwell._archive.keys import SessionName
from stepwell._config.traces import TraceSettings
from stepwell._serving.host import Host
from stepwell._serving.telemetry import exporting_provider, span_context
from stepwell._sql.database import SqlDatabase
from stepwell._wire.ids import digest
from stepwell._wire.names import state_name
from stepwell._wire.spans import run_span_id
from stepwell.v1.feed_pb2 import FeedEntry, TraceBatch
from stepwell.v1.run_pb2 import RUN_STATE_FAILED, RunError
from stepwell.v1.trace_pb2 import Decision, Step
from stepwell_observer import conventions
from stepwell_observer.trace_reader import TraceReader
from stepwell_observer.traces import SessionContent

log = structlog.get_logger()

_ATTRIBUTE_BYTES = 2**20
_QUEUE, _QUEUE_WITH_CONTENT = 32_768, 2048
"""How many spans wait for a slow receiver, before the oldest are dropped."""


class _PresetIdGenerator(IdGenerator):
    """Gives OpenTelemetry's SDK the ids that were set for the next span, in place of random ones."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Exporter:
    """Turns the feed's runs, steps and decisions into spans."""

    def __init__(self, database: SqlDatabase, settings: TraceSettings, tracer: Tracer, ids: _PresetIdGenerator) -> None:
        self._database = database
        self._settings = settings
        self._tracer = tracer
        self._ids = ids

    @classmethod
    def open(cls, host: Host, database: SqlDatabase) -> "Exporter":
        settings, ids = host.settings.traces, _PresetIdGenerator()
        queue = _QUEUE_WITH_CONTENT if settings.export_content else _QUEUE
        provider = exporting_provider("stepwell", queue, sampler=ALWAYS_ON, id_generator=ids)
        host.resources.callback(provider.shutdown)
        return cls(database, settings, provider.get_tracer("stepwell"), ids)

    async def export(self, entries: Sequence[tuple[FeedEntry, TraceBatch]]) -> None:
        """Export the spans of some entries.

        The entries must have been stored, since a step's content may be in the blobs of an earlier one.
        """
        for session, its_entries in itertools.groupby(entries, lambda pair: pair[0].session):
            reader = TraceReader(SessionContent(self._database, SessionName(session.tenant, session.session_id)))
            for entry, batch in its_entries:
                if entry.HasField("ended"):
                    with _skipping_on_error(entry):
                        self._export_run(entry)
                elif batch.records:
                    await self._export_records(entry, batch, reader)

    def _export_run(self, entry: FeedEntry) -> None:
        stored, run = entry.ended, entry.ended.run
        # After a retry, the phases up to the last failure belong to an earlier span.
        failures = [index for index, phase in enumerate(stored.phases[:-1]) if phase.state == RUN_STATE_FAILED]
        phases = stored.phases[max(failures, default=-1) + 1 :]
        ids = run.trace_id, run_span_id(run.id, stored.retries), stored.parent_span_id
        span = self._start(conventions.describe_run(entry), *ids, phases[0].start_time.ToNanoseconds())
        for phase in phases:
            name = state_name(phase.state, phase.reason)
            span.add_event(name, {"stepwell.attempt": phase.attempt}, phase.start_time.ToNanoseconds())
        # No redaction has seen the text of a run's own error.
        self._end(span, RunError(type=run.error.type), run.update_time.ToNanoseconds())

    async def _export_records(self, entry: FeedEntry, batch: TraceBatch, reader: TraceReader) -> None:
        if self._settings.export_content:
            await reader.fetch_steps(batch.records)
        for position, record in enumerate(batch.records, entry.position):
            with _skipping_on_error(entry):
                if record.HasField("decision"):
                    self._export_decision(entry, batch, position, record.decision)
                elif record.HasField("step"):
                    step = reader.step(record) if self._settings.export_content else record.step
                    self._export_step(entry, batch, step)

    def _export_decision(self, entry: FeedEntry, batch: TraceBatch, position: int, decision: Decision) -> None:
        ids = batch.trace_id, digest(entry.run_id, position)[:8].hex(), batch.span_id
        described = conventions.describe_decision(entry, decision, with_content=self._settings.export_content)
        self._start(described, *ids, time := decision.create_time.ToNanoseconds()).end(time)

    def _export_step(self, entry: FeedEntry, batch: TraceBatch, step: Step) -> None:
        ids = batch.trace_id, step.id, step.parent_step_id or batch.span_id
        start = step.start_time.ToNanoseconds() + step.wait.ToNanoseconds()
        span = self._start(conventions.describe_step(entry, step), *ids, start)
        self._end(span, step.error, start + step.duration.ToNanoseconds())

    def _start(
        self, described: conventions.SpanDescription, trace_id: str, span_id: str, parent_id: str, time: int
    ) -> Span:
        self._ids.trace_id, self._ids.span_id = int(trace_id, 16), int(span_id, 16)
        parent = span_context(trace_id, parent_id) if parent_id else Context()
        attributes = {name: _bounded(value) for name, value in described.attributes.items() if value != ""}
        return self._tracer.start_span(described.name, parent, described.kind, attributes, start_time=time)

    def _end(self, span: Span, error: RunError, time: int) -> None:
        if error.type:
            span.set_attribute(conventions.ERROR_TYPE, error.type)
            span.set_status(StatusCode.ERROR, error.message or error.type)
        span.end(time)


@contextlib.contextmanager
def _skipping_on_error(entry: FeedEntry) -> Iterator[None]:
    """Log and skip a span that fails.

    The feed does not bring an entry again, so one span's failure must not cost the spans behind it.
    """
    try:
        yield
    except Exception as error:
        log.error("skipped a span", session=entry.session.session_id, error=f"{type(error).__name__}: {error}")


def _bounded(value: Any) -> Any:
    """Replace an oversized attribute with a note. A cut would leave JSON that no receiver can read."""
    if isinstance(value, str) and (size := len(value.encode())) > _ATTRIBUTE_BYTES:
        return f"({size:,} bytes, left out)"
    return value
