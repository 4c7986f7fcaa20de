"""Adds a run's trace to its commits: its steps, decisions and exchanges, and their content."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from stepwell._wire import blobs
from stepwell._wire.spans import run_span_id
from stepwell.v1 import run_pb2
from stepwell.v1.feed_pb2 import TraceRecord
from stepwell.v1.recording_pb2 import Exchange
from stepwell.v1.run_state_pb2 import StoredRun
from stepwell.v1.trace_pb2 import CONTENT_OFF, STEP_KIND_MODEL, Content, Decision, Step
from stepwell_scheduler import plain
from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.event_sink import ACTIVITY_SECONDS, EventSink
from stepwell_scheduler.storage.shadows import Shadow, is_message

NOTHING: Any = object()
"""Stands for the output of a call that did not return."""

_BUCKETS_A_RETENTION = 4
"""Each content bucket holds its own copy of a conversation, so that it can expire whole."""
_WHOLE_UP_TO = 8192


class Redactor(Protocol):
    """Takes what must not be traced out of a text, or out of a JSON document."""

    def text(self, text: str) -> str: ...

    def json(self, json: bytes) -> bytes: ...


class TraceOptions(NamedTuple):
    """How much of an agent's content is traced, and for how many seconds it is kept."""

    content: Content.ValueType = CONTENT_OFF
    retention: float | None = None
    redactor: Redactor | None = None


class TraceSink:
    """Records one claim's trace. Any thread may call it, but not inside `with committer:`."""

    def __init__(
        self, stored: StoredRun, options: TraceOptions, checkpoints: CheckpointWriter, events: EventSink
    ) -> None:
        cache, committer, bucket = checkpoints.cache, checkpoints.committer, _content_bucket(options.retention)
        self.content = options.content
        self.span_id = committer.trace.span_id = run_span_id(stored.run.id, stored.retries)
        committer.trace.trace_id, committer.trace.content_bucket = stored.run.trace_id, bucket
        if cache.traced_as != (bucket, self.content):
            cache.traced_as, cache.traced = (bucket, self.content), {}
        self._run = stored.run
        self._redactor = options.redactor
        self._sent = cache.traced
        self._shadows = cache.values.shadows
        self._committer = committer
        self._events = events

    def decide(self, source: str, message: str, step_id: str = "") -> None:
        """Record what a policy has decided."""
        decision = Decision(source=source, message=plain.to_text(message), step_id=step_id)
        decision.create_time.GetCurrentTime()
        self._record(decision=decision)

    def notice(self, namespace: Sequence[str], source: str, message: str, step_id: str = "") -> None:
        """Record a decision that watchers hear of too."""
        self.decide(source, message, step_id)
        self._events.event(run_pb2.EVENT_KIND_NOTICE, namespace, {"source": source, "message": message})

    def exchange(self, exchange: Exchange) -> None:
        self._record(exchange=exchange)

    def step(self, step: Step, input_ref: bytes, output: object = NOTHING) -> None:
        """Record a step, once. The text of its error and its reasoning are content, and are taken out of it."""
        if self._committer.closed or step.attempt:
            return
        summary = {
            "kind": "model" if step.kind == STEP_KIND_MODEL else "tool",
            "name": step.name,
            "seconds": round(step.duration.seconds + step.duration.nanos / 1e9, 4),
            "replayed": step.replayed,
            "error": f"{step.error.type}: {step.error.message[:200]}" if step.error.type else None,
        }
        if step.verdict:
            summary["verdict"] = step.verdict
        summary_json = plain.to_json(summary).decode()
        record = TraceRecord(input_ref=input_ref, output_ref=b"" if output is NOTHING else self.keep(output))
        if step.error.type:
            record.error_ref = self.keep((step.error.message, step.error.traceback))
            step.error.message = step.error.traceback = ""
        if step.reasoning:
            record.reasoning_ref, step.reasoning = self.keep(step.reasoning), ""
        with self._committer as draft:
            # A call that a stop cuts off is recorded for its cost, and may then end by itself too.
            if self._committer.closed or step.attempt:
                return
            step.segment, step.attempt, step.content = self._run.segment, self._run.attempt, self.content
            record.step.CopyFrom(step)
            self._committer.trace.records.append(record)
            self._events.add_step(draft, step, summary_json)
        self._events.send_within()

    def keep(self, value: object) -> bytes:
        """Store a value as it is now. Returns its ref, or nothing if content is not traced."""
        if self.content == CONTENT_OFF:
            return b""
        if is_message(value):
            return self._put_message(self._shadows.of(value))
        if (messages := self._shadows.of_all(value)) is None:
            return self._put_json(self._shadows.to_json(value))[1]
        sent = self._sent.get
        return blobs.put_list([sent(one.trace_ref) or self._put_message(one) for one in messages], self._put)

    def keep_bytes(self, payload: bytes) -> bytes:
        """Store a payload with no redaction, and return its ref."""
        return blobs.put_leaf(payload, self._put, _WHOLE_UP_TO)

    def quote(self, text: str) -> str:
        """Give as much of a person's or a model's words as a decision's message may hold."""
        return "..." if self.content == CONTENT_OFF else self._redactor.text(text) if self._redactor else text

    def _record(self, **record: Any) -> None:
        with self._committer:
            if not self._committer.closed:
                self._committer.trace.records.add(**record)
        self._events.send_within(ACTIVITY_SECONDS)

    def _put(self, node: bytes) -> bytes:
        if (ref := blobs.ref_of(node)) not in self._sent:
            self._send(ref, node)
        return ref

    def _send(self, ref: bytes, node: bytes) -> None:
        with self._committer:
            if not self._committer.closed:
                self._committer.trace.blobs.add(ref=ref, node=node)
                self._sent[ref] = ref

    def _put_message(self, shadow: Shadow) -> bytes:
        if not (ref := self._sent.get(shadow.trace_ref)):
            shadow.trace_ref, ref = self._put_json(self._shadows.json_of(shadow))
        return ref

    def _put_json(self, json: bytes) -> tuple[bytes, bytes]:
        """Give the ref that the leaf has before it is redacted or cut into pieces, and the ref that it is stored by."""
        name = blobs.ref_of(node := blobs.make_node(b"j" + json))
        if known := self._sent.get(name):
            return name, known
        if not self._redactor and len(json) < _WHOLE_UP_TO:
            self._send(name, node)
            return name, name
        ref = self.keep_bytes(b"j" + (self._redactor.json(json) if self._redactor else json))
        if ref in self._sent:
            self._sent[name] = ref
        return name, ref


def _content_bucket(retention: float | None) -> int:
    """Give the time at which today's content expires, which names its bucket, or 0 if it never does."""
    if not retention:
        return 0
    width = retention / _BUCKETS_A_RETENTION
    return math.ceil(math.ceil(time.time() / width) * width + retention)
