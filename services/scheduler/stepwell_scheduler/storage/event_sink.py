"""Writes what a run does into its commits: events, usage, activity and trace records."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from stepwell._wire.spans import run_span_id
from stepwell.errors import InputTooLarge
from stepwell.v1 import run_pb2
from stepwell.v1.feed_pb2 import TraceRecord
from stepwell.v1.recording_pb2 import Exchange
from stepwell.v1.run_state_pb2 import CommitRequest, StoredEvent, StoredRun
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Decision, Step
from stepwell_scheduler import plain
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.committer import Committer
from stepwell_scheduler.storage.trace_sink import Capture

NOTHING: Any = object()
"""The output of a call that did not return."""

_EVENT_SECONDS = 0.03
_ACTIVITY_SECONDS = 0.25
_BUFFERED_EVENTS = 5000


class Recorder:
    """Any thread may call it. In a buffered run, nothing here causes a commit unless a great deal has gathered."""

    def __init__(
        self,
        stored: StoredRun,
        checkpoints: CheckpointReader,
        committer: Committer,
        capture: Capture,
        *,
        buffered: bool,
    ) -> None:
        self.capture = capture
        self.usage = run_pb2.Usage()
        self.usage.CopyFrom(stored.run.usage)
        self.span_id = committer.trace.span_id = run_span_id(stored.run.id, stored.retries)
        committer.trace.trace_id, committer.trace.shelf = stored.run.trace_id, capture.shelf
        self._run = stored.run
        self._tools: set[str] = set()
        self._checkpoints = checkpoints
        self._committer = committer
        self._buffered = buffered
        self._activities: Counter[run_pb2.RunActivity.ValueType] = Counter()

    def token(self, step: Step, text: str, *, first: bool) -> None:
        with self._committer as draft:
            last = draft.events[-1].event if draft.events else None
            if last is None or last.kind != run_pb2.EVENT_KIND_TOKEN or last.step_id != step.id:
                last = self._add(draft, run_pb2.EVENT_KIND_TOKEN, step.namespace, node=step.node, step_id=step.id).event
            last.text += plain.to_text(text)
        self._send(0 if first else _EVENT_SECONDS)

    def update(self, namespace: Sequence[str], node: str, data: object) -> None:
        """The event refers to blobs that the node's writes hold anyway."""
        try:
            ref, text = self._checkpoints.cache.values.encode(data), None
        except InputTooLarge:
            return  # The node's writes are refused too, which ends the run.
        except TypeError:
            ref, text = b"", plain.to_json(data).decode()
        with self._committer as draft:
            self._add(draft, run_pb2.EVENT_KIND_UPDATE, namespace, node=node, data_json=text).data_ref = ref
        self._send(_EVENT_SECONDS)

    def event(
        self, kind: run_pb2.EventKind.ValueType, namespace: Sequence[str], data: object, step_id: str = ""
    ) -> None:
        text = plain.to_json(data).decode()
        with self._committer as draft:
            self._add(draft, kind, namespace, data_json=text, step_id=step_id)
        self._send(_EVENT_SECONDS)

    def notice(self, namespace: Sequence[str], source: str, message: str, step_id: str = "") -> None:
        """A decision that watchers hear of too."""
        self.decide(source, message, step_id)
        self.event(run_pb2.EVENT_KIND_NOTICE, namespace, {"source": source, "message": message})

    def activity(self, activity: run_pb2.RunActivity.ValueType, change: int) -> None:
        with self._committer as draft:
            self._activities[activity] += change
            self._note_progress(draft)
        self._send(_ACTIVITY_SECONDS)

    def decide(self, source: str, message: str, step_id: str = "") -> None:
        decision = Decision(source=source, message=plain.to_text(message), step_id=step_id)
        decision.create_time.GetCurrentTime()
        self._trace(decision=decision)

    def exchange(self, exchange: Exchange) -> None:
        self._trace(exchange=exchange)

    def step(self, step: Step, input_ref: bytes, output: object = NOTHING) -> None:
        """Takes the text of the step's error and its reasoning, which are content."""
        if self._committer.closed or step.attempt:
            return
        summary = {
            "kind": "model" if step.kind == STEP_KIND_MODEL else "tool",
            "name": step.name,
            "seconds": round(step.duration.seconds + step.duration.nanos / 1e9, 4),
            "replayed": step.replayed,
            "error": f"{step.error.type}: {step.error.message[:200]}" if step.error.type else None,
        }
        text, keep = plain.to_json(summary).decode(), self.capture.keep
        record = TraceRecord(input_ref=input_ref, output_ref=b"" if output is NOTHING else keep(output))
        if step.error.type:
            record.error_ref = keep((step.error.message, step.error.traceback))
            step.error.message = step.error.traceback = ""
        if step.reasoning:
            record.reasoning_ref, step.reasoning = keep(step.reasoning), ""
        with self._committer as draft:
            # A call that a stop cuts off is recorded for its cost, and may then end by itself too.
            if self._committer.closed or step.attempt:
                return
            step.segment, step.attempt, step.content = self._run.segment, self._run.attempt, self.capture.content
            self._add(draft, run_pb2.EVENT_KIND_STEP, step.namespace, node=step.node, step_id=step.id, data_json=text)
            record.step.CopyFrom(step)
            self._committer.trace.records.append(record)
            if step.kind != STEP_KIND_MODEL and step.name not in self._tools:
                self._tools.add(step.name)
                draft.tools.append(step.name)
            self.usage.steps += step.usage.steps
            self.usage.input_tokens += step.usage.input_tokens
            self.usage.output_tokens += step.usage.output_tokens
            self.usage.total_tokens += step.usage.total_tokens
            self.usage.cached_tokens += step.usage.cached_tokens
            self.usage.usd += step.usage.usd
            self.usage.estimated |= step.usage.estimated
            self._note_progress(draft)
        self._send(_EVENT_SECONDS)

    def _trace(self, **record: Any) -> None:
        with self._committer:
            if not self._committer.closed:
                self._committer.trace.records.add(**record)
        self._send(_ACTIVITY_SECONDS)

    def _note_progress(self, draft: CommitRequest) -> None:
        draft.usage.CopyFrom(self.usage)
        under_way = (activity for activity, count in self._activities.items() if count)
        draft.activity = max(under_way, default=run_pb2.RUN_ACTIVITY_UNSPECIFIED)

    def _add(
        self, draft: CommitRequest, kind: run_pb2.EventKind.ValueType, namespace: Sequence[str], **fields: Any
    ) -> StoredEvent:
        run = self._run
        event = run_pb2.Event(segment=run.segment, attempt=run.attempt, kind=kind, namespace=namespace, **fields)
        return draft.events.add(event=event)

    def _send(self, within: float) -> None:
        if len(self._committer.draft.events) >= _BUFFERED_EVENTS or not (self._buffered or within):
            self._committer.flush()
        elif not self._buffered:
            self._committer.flush_within(within)
