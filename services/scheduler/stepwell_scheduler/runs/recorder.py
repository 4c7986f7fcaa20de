"""Writes what a run does into its commits: events, usage, activity and trace records."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from stepwell._wire import blobs
from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import CommitRequest, StoredEvent
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Step
from stepwell_scheduler import plain
from stepwell_scheduler.checkpoints.archive import Archive
from stepwell_scheduler.checkpoints.committer import Committer

NOTHING: Any = object()
"""The output of a call that did not return."""

_EVENT_SECONDS = 0.03
_ACTIVITY_SECONDS = 0.25
_BUFFERED_EVENTS = 5000


class Recorder:
    """Any thread may call it. In a buffered run, nothing here causes a commit unless a great deal has gathered."""

    def __init__(self, run: run_pb2.Run, archive: Archive, committer: Committer, *, buffered: bool) -> None:
        self.usage = run_pb2.Usage()
        self.usage.CopyFrom(run.usage)
        self._run = run
        self._archive = archive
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
            ref, text = self._archive.memory.values.encode(data), None
        except TypeError:
            ref, text = b"", plain.to_json(data).decode()
        with self._committer as draft:
            self._add(draft, run_pb2.EVENT_KIND_UPDATE, namespace, node=node, data_json=text).data_ref = ref
        self._send(_EVENT_SECONDS)

    def event(self, kind: run_pb2.EventKind.ValueType, namespace: Sequence[str], data: object) -> None:
        text = plain.to_json(data).decode()
        with self._committer as draft:
            self._add(draft, kind, namespace, data_json=text)
        self._send(_EVENT_SECONDS)

    def notice(self, namespace: Sequence[str], source: str, message: str) -> None:
        self.event(run_pb2.EVENT_KIND_NOTICE, namespace, {"source": source, "message": message})

    def activity(self, activity: run_pb2.RunActivity.ValueType, change: int) -> None:
        with self._committer as draft:
            self._activities[activity] += change
            self._note_progress(draft)
        self._send(_ACTIVITY_SECONDS)

    def snapshot(self, value: object) -> bytes | list[tuple[bytes, bytes]]:
        """A call's input or output as it is now: JSON, or the ref and JSON of each message of a list."""
        shadows = self._archive.memory.values.shadows
        if type(value) is not list or not all(BaseMessage in type(item).__mro__ for item in value):
            return shadows.to_json(value)
        messages = [shadows.of(message) for message in value]
        for shadow in messages:
            shadow.trace_ref = shadow.trace_ref or blobs.ref_of(_leaf(shadows.json_of(shadow)))
        return [(shadow.trace_ref, shadow.json) for shadow in messages]

    def step(self, step: Step, input: bytes | list[tuple[bytes, bytes]], output: object) -> None:
        result = None if output is NOTHING else self.snapshot(output)
        summary = {
            "kind": "model" if step.kind == STEP_KIND_MODEL else "tool",
            "name": step.name,
            "seconds": round(step.duration.seconds + step.duration.nanos / 1e9, 4),
            "replayed": step.replayed,
            "error": f"{step.error.type}: {step.error.message[:200]}" if step.error.type else None,
        }
        text = plain.to_json(summary).decode()
        with self._committer as draft:
            # A call that a stop cuts off is recorded for its cost, and may then end by itself too.
            if self._committer.closed or step.attempt:
                return
            step.segment, step.attempt = self._run.segment, self._run.attempt
            self._add(draft, run_pb2.EVENT_KIND_STEP, step.namespace, node=step.node, step_id=step.id, data_json=text)
            traced = self._committer.trace.steps.add(step=step, input_ref=self._trace(input))
            traced.output_ref = b"" if result is None else self._trace(result)
            self.usage.steps += step.usage.steps
            self.usage.input_tokens += step.usage.input_tokens
            self.usage.output_tokens += step.usage.output_tokens
            self.usage.total_tokens += step.usage.total_tokens
            self.usage.cached_tokens += step.usage.cached_tokens
            self.usage.usd += step.usage.usd
            self.usage.estimated |= step.usage.estimated
            self._note_progress(draft)
        self._send(_EVENT_SECONDS)

    def _trace(self, content: bytes | list[tuple[bytes, bytes]]) -> bytes:
        if isinstance(content, bytes):
            return self._put(_leaf(content))
        sent = self._archive.memory.traced
        return blobs.put_list([ref if ref in sent else self._put(_leaf(json)) for ref, json in content], self._put)

    def _put(self, node: bytes) -> bytes:
        if (ref := blobs.ref_of(node)) not in self._archive.memory.traced:
            self._archive.memory.traced.add(ref)
            self._committer.trace.blobs.add(ref=ref, node=node)
        return ref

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


def _leaf(json: bytes) -> bytes:
    return blobs.make_node(b"j" + json)
