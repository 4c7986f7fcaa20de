"""Where OpenTelemetry's spans go, as its standard variables say."""

import contextlib
import importlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context, attach, detach

from stepwell.errors import ConfigError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

_PROTOCOLS = {"grpc": "grpc", "http/protobuf": "http"}
_REQUEST_BYTES = 2 * 2**20
"""Of attributes. A gRPC receiver refuses a whole request of over 4 MiB, unless it is told otherwise."""


class _InPortions:
    """The SDK bounds a request by the number of its spans, which says little once they hold conversations."""

    def __init__(self, exporter: "SpanExporter") -> None:
        self._exporter = exporter

    def export(self, spans: Sequence["ReadableSpan"]) -> None:
        for portion in _portions(spans):
            self._exporter.export(portion)

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _portions(spans: Sequence["ReadableSpan"]) -> Iterator[Sequence["ReadableSpan"]]:
    start = size = 0
    for index, span in enumerate(spans):
        texts = (span.status.description, *(span.attributes or {}).values())
        own = sum(len(text.encode(errors="replace")) for text in texts if isinstance(text, str))
        if size and size + own > _REQUEST_BYTES:
            yield spans[start:index]
            start, size = index, 0
        size += own
    yield spans[start:]


def exporting_provider(service: str, queue_size: int | None = None, **options: Any) -> "TracerProvider | None":
    """None if no endpoint is set."""
    if not _variable("ENDPOINT"):
        return None
    if (protocol := _variable("PROTOCOL").strip().lower() or "grpc") not in _PROTOCOLS:
        raise ConfigError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}; choose from: {', '.join(_PROTOCOLS)}")
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    module = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{_PROTOCOLS[protocol]}.trace_exporter")
    provider = TracerProvider(resource=Resource.create({"service.name": service}), **options)
    exporter: Any = _InPortions(module.OTLPSpanExporter())
    provider.add_span_processor(BatchSpanProcessor(exporter, queue_size))
    return provider


def export_rpc_spans(name: str) -> None:
    if provider := exporting_provider(f"stepwell-{name}"):
        trace.set_tracer_provider(provider)


def span_context(trace_id: str, span_id: str) -> Context:
    """For the children of a span that is exported from somewhere else."""
    span = trace.SpanContext(int(trace_id, 16), int(span_id, 16), True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    return trace.set_span_in_context(trace.NonRecordingSpan(span))


@contextlib.contextmanager
def as_current_span(trace_id: str, step_id: str) -> Iterator[None]:
    """So that the spans which a tool makes, and the requests that it sends, join its run's trace."""
    token = attach(span_context(trace_id, step_id))
    try:
        yield
    finally:
        detach(token)


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
