"""The span of each public RPC, and where OpenTelemetry's spans go, as its standard variables say.

Only the API package is required. The SDK, the exporters and the gRPC instrumentation each pin one exact release of it,
which would move the OpenTelemetry of the project that Stepwell is installed beside.
"""

import contextlib
import importlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import MethodDescriptor
from opentelemetry import propagate, trace
from opentelemetry.context import Context, attach, detach

from stepwell._config.extras import require_extra
from stepwell._wire.rpcs import path_of
from stepwell.errors import ConfigError, StepwellError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

_PROTOCOLS = {"grpc": "grpc", "http/protobuf": "http"}
_REQUEST_BYTES = 2 * 2**20
"""The most bytes of attributes that one export request holds. A gRPC receiver refuses a whole request of over 4 MiB,
unless it is told otherwise.
"""
_SERVER_FAULTS = {"UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"}
"""The codes that make a server's span an error, by OpenTelemetry's conventions. The others are the caller's fault."""


class _SizeLimitedExporter:
    """Splits each export into requests of a bounded size.

    The SDK bounds a request by the number of its spans, which says little once they hold conversations.
    """

    def __init__(self, exporter: "SpanExporter") -> None:
        self._exporter = exporter

    def export(self, spans: Sequence["ReadableSpan"]) -> None:
        for portion in _split_by_size(spans):
            self._exporter.export(portion)

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _split_by_size(spans: Sequence["ReadableSpan"]) -> Iterator[Sequence["ReadableSpan"]]:
    start = size = 0
    for index, span in enumerate(spans):
        texts = (span.status.description, *(span.attributes or {}).values())
        own = sum(len(text.encode(errors="replace")) for text in texts if isinstance(text, str))
        if size and size + own > _REQUEST_BYTES:
            yield spans[start:index]
            start, size = index, 0
        size += own
    yield spans[start:]


def exports_spans() -> bool:
    """Say whether an endpoint is set. Raises ConfigError if one is, and the exporters are not installed."""
    if not _variable("ENDPOINT"):
        return False
    require_extra("otlp", "exporting spans to an OTLP endpoint")
    return True


def exporting_provider(service: str, queue_size: int | None = None, **options: Any) -> "TracerProvider":
    if (protocol := _variable("PROTOCOL").strip().lower() or "grpc") not in _PROTOCOLS:
        raise ConfigError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}; choose from: {', '.join(_PROTOCOLS)}")
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    module = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{_PROTOCOLS[protocol]}.trace_exporter")
    name = OTELResourceDetector().detect().attributes.get("service.name") or service
    provider = TracerProvider(resource=Resource.create({"service.name": name}), **options)
    exporter: Any = _SizeLimitedExporter(module.OTLPSpanExporter())
    provider.add_span_processor(BatchSpanProcessor(exporter, queue_size))
    return provider


def export_rpc_spans(name: str) -> None:
    if exports_spans():
        trace.set_tracer_provider(exporting_provider(f"stepwell-{name}"))


@contextlib.contextmanager
def rpc_span(
    tracer: trace.Tracer, method: MethodDescriptor, call: grpc.aio.ServicerContext[Any, Any]
) -> Iterator[None]:
    """Makes a server span current, under the caller's `traceparent`. With no exporter, the caller's span is current."""
    metadata: dict[str, Any] = dict(call.invocation_metadata() or ())
    # The peer is spelled "ipv4:10.0.0.1:5000" or "ipv6:%5B::1%5D:5000".
    address, _, port = unquote(call.peer()).partition(":")[2].rpartition(":")
    attributes = {
        "rpc.system": "grpc",
        "rpc.service": method.containing_service.full_name,
        "rpc.method": method.name,
        "rpc.grpc.status_code": grpc.StatusCode.OK.value[0],
        "rpc.user_agent": metadata.get("user-agent", ""),
        "net.peer.ip": address,
        "net.peer.port": port,
    }
    token = attach(propagate.extract(metadata))
    try:
        with tracer.start_as_current_span(
            path_of(method),
            kind=trace.SpanKind.SERVER,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except StepwellError as error:
                span.set_attribute("rpc.grpc.status_code", error.code.value[0])
                if error.code.name in _SERVER_FAULTS:
                    span.set_status(trace.StatusCode.ERROR, str(error))
                raise
    finally:
        detach(token)


def span_context(trace_id: str, span_id: str) -> Context:
    """Return a context for the children of a span that is exported from somewhere else."""
    span = trace.SpanContext(int(trace_id, 16), int(span_id, 16), True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    return trace.set_span_in_context(trace.NonRecordingSpan(span))


@contextlib.contextmanager
def as_current_span(trace_id: str, step_id: str) -> Iterator[None]:
    """Make a step's span current, so that the spans and the requests of a tool join its run's trace."""
    token = attach(span_context(trace_id, step_id))
    try:
        yield
    finally:
        detach(token)


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
