"""What a trace keeps of a run's content: all of it, a redacted form, or none."""

import functools
from typing import Any

import orjson

from stepwell.errors import ConfigError
from stepwell.v1.trace_pb2 import CONTENT_FULL, CONTENT_OFF, CONTENT_REDACTED
from stepwell_scheduler import plain
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.guardrails import patterns, texts
from stepwell_scheduler.policies.guardrails.pii import personal_data
from stepwell_scheduler.policies.guardrails.spans import redact
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.storage.trace_sink import TraceOptions

_CONTENTS = {"full": CONTENT_FULL, "redacted": CONTENT_REDACTED, "off": CONTENT_OFF}


def trace_options(agent: AgentSpec, services: Services) -> TraceOptions:
    traces = services.settings.traces
    content = _CONTENTS[agent.settings.trace_content or traces.content]
    redactor = services.shared(_PatternRedactor)
    # Later steps share the blobs of earlier ones, so content can leave only by its bucket, and not with its records.
    retention = min(filter(None, (traces.content_retention, services.settings.retention.traces)), default=None)
    return TraceOptions(content, retention, redactor if content == CONTENT_REDACTED else None)


class _PatternRedactor:
    """Takes the personal data and the patterns that `[traces]` names out of content."""

    def __init__(self, services: Services) -> None:
        traces = services.settings.traces
        try:
            self._detectors = [personal_data(traces.redact_pii), patterns.regexes(traces.redact_regex)]
        except ValueError as error:
            raise ConfigError(f"traces.redact_regex: {error}") from None

    def text(self, text: str) -> str:
        return redact(text, (span for detect in self._detectors for span in detect(text)))

    def json(self, json: bytes) -> bytes:
        edit = functools.cache(self.text)
        return plain.to_json(_everywhere(texts.in_value(orjson.loads(json), edit), edit))


def _everywhere(value: Any, edit: texts.Edit) -> Any:
    """A guardrail spares what a graph needs, such as keys, ids and the addresses of images. A trace need not."""
    if isinstance(value, list):
        return [_everywhere(item, edit) for item in value]
    if isinstance(value, dict):
        edited: dict[str, Any] = {}
        for place, (key, item) in enumerate(value.items(), 1):
            # Log probabilities spell a reply out, in pieces that no pattern matches.
            if key != "logprobs":
                edited[f"{name} {place}" if (name := edit(key)) in edited else name] = _everywhere(item, edit)
        return edited
    if isinstance(value, str) or (isinstance(value, float) and value.is_integer()):
        return value if (text := edit(str(value))) == str(value) else text
    return value
