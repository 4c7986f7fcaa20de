"""Adds what a run's watchers see to its commits."""

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from stepwell.errors import InputTooLarge
from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import CommitRequest, StoredEvent
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Step
from stepwell_scheduler import plain
from stepwell_scheduler.concurrency.beat import beat_after
from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.token_path import JOIN_SECONDS

_EVENT_SECONDS = 0.03
ACTIVITY_SECONDS = 0.25
_BUFFERED_EVENTS = 5000
_SHOWN_OPEN_STEPS = 50


class EventSink:
    """Records one claim's events, usage and activity. Thread-safe.

    In a buffered run, nothing here causes a commit unless a great deal has gathered.
    """

    def __init__(self, run: run_pb2.Run, checkpoints: CheckpointWriter, *, buffered: bool) -> None:
        self._usage = run_pb2.Usage()
        self._usage.CopyFrom(run.usage)
        self._run = run
        self._tools: set[str] = set()
        self._nested_steps: dict[str, tuple[str, ...]] = {}
        """The namespace of each step in a subgraph of which watchers have had some of a reply."""
        self._checkpoints = checkpoints
        self._committer = checkpoints.committer
        self._buffered = buffered
        self._streamed_at = 0.0
        """When text was last sent, or is next to be."""
        self._activities: Counter[run_pb2.RunActivity.ValueType] = Counter()
        self._open_steps: dict[str, bytes] = {}

    def token(self, step: Step, text: str, *, first: bool) -> None:
        with self._committer as draft:
            last = draft.events[-1].event if draft.events else None
            if last is None or last.kind != run_pb2.EVENT_KIND_TOKEN or last.step_id != step.id:
                last = self._add(draft, run_pb2.EVENT_KIND_TOKEN, step.namespace, node=step.node, step_id=step.id).event
            last.text += plain.to_text(text)
        if first:
            self._streamed_at = time.monotonic()
            self.send_within(0)
        else:
            self._stream()

    def update(self, namespace: Sequence[str], node: str, data: object) -> None:
        """Record what a node returned. The event refers to blobs that the node's writes hold anyway."""
        try:
            ref, text = self._checkpoints.cache.values.encode(data), None
        except InputTooLarge:
            return  # The node's writes are refused too, which ends the run.
        except TypeError:
            ref, text = b"", plain.to_json(data).decode()
        with self._committer as draft:
            self._add(draft, run_pb2.EVENT_KIND_UPDATE, namespace, node=node, data_json=text).data_ref = ref
        self.send_within()

    def event(
        self, kind: run_pb2.EventKind.ValueType, namespace: Sequence[str], data: object, step_id: str = ""
    ) -> None:
        text = plain.to_json(data).decode()
        with self._committer as draft:
            self._add(draft, kind, namespace, data_json=text, step_id=step_id)
        if step_id and kind == run_pb2.EVENT_KIND_DETAIL:
            self._stream(not_before=time.monotonic() + _EVENT_SECONDS)
        else:
            self.send_within()

    def node_started(self, namespace: Sequence[str], node: str) -> None:
        with self._committer as draft:
            self._add(draft, run_pb2.EVENT_KIND_NODE, namespace, node=node)
        self.send_within()

    def reset(self, namespace: Sequence[str], step_ids: Sequence[str]) -> None:
        """Tell watchers to discard the text that these steps have streamed."""
        self.event(run_pb2.EVENT_KIND_RESET, namespace, {"step_ids": step_ids})

    def reset_subgraph(self, namespace: Sequence[str]) -> None:
        """Do that for all that a subgraph, and those inside it, have streamed under this claim."""
        with self._committer:
            ids = [id for id, place in self._nested_steps.items() if place[: len(namespace)] == tuple(namespace)]
            for id in ids:
                del self._nested_steps[id]
        if ids:
            self.reset(namespace, ids)

    def activity(self, activity: run_pb2.RunActivity.ValueType, change: int) -> None:
        """Change the count of the things of this kind that the run is doing, or waiting for."""
        with self._committer as draft:
            self._activities[activity] += change
            self._note_progress(draft)
        self.send_within(ACTIVITY_SECONDS)

    def open_step(self, step: Step, activity: run_pb2.RunActivity.ValueType) -> None:
        """Show that a call is under way, until `close_step`."""
        with self._committer as draft:
            self._open_steps[step.id] = step.SerializeToString()
            self._activities[activity] += 1
            self._note_tool(draft, step)
            self._note_progress(draft)
        self.send_within(ACTIVITY_SECONDS)

    def close_step(self, step: Step, activity: run_pb2.RunActivity.ValueType) -> None:
        with self._committer as draft:
            self._open_steps.pop(step.id, None)
            self._activities[activity] -= 1
            self._note_progress(draft)
        self.send_within(ACTIVITY_SECONDS)

    @contextlib.contextmanager
    def doing(self, activity: run_pb2.RunActivity.ValueType) -> Iterator[None]:
        self.activity(activity, +1)
        try:
            yield
        finally:
            self.activity(activity, -1)

    def add_step(self, draft: CommitRequest, step: Step, summary_json: str) -> None:
        """Add a step's event and usage to a draft that the caller holds, so that they land with its trace record."""
        self._add(
            draft, run_pb2.EVENT_KIND_STEP, step.namespace, node=step.node, step_id=step.id, data_json=summary_json
        )
        self._note_tool(draft, step)
        self._usage.steps += step.usage.steps
        self._usage.input_tokens += step.usage.input_tokens
        self._usage.output_tokens += step.usage.output_tokens
        self._usage.total_tokens += step.usage.total_tokens
        self._usage.cached_tokens += step.usage.cached_tokens
        self._usage.usd += step.usage.usd
        self._usage.estimated |= step.usage.estimated
        self._note_progress(draft)

    def send_within(self, seconds: float = _EVENT_SECONDS) -> None:
        if len(self._committer.draft.events) >= _BUFFERED_EVENTS or not (self._buffered or seconds):
            self._committer.flush()
        elif not self._buffered:
            self._committer.flush_within(seconds)

    def _note_tool(self, draft: CommitRequest, step: Step) -> None:
        if step.kind != STEP_KIND_MODEL and step.name not in self._tools:
            self._tools.add(step.name)
            draft.tools.append(step.name)

    def _stream(self, not_before: float = 0) -> None:
        """Send a reply's pieces once in each beat: at its start if some are waiting then, or else as they come."""
        path = self._committer.token_path
        if self._buffered:
            self.send_within()
        elif self._committer not in path.due:
            self._streamed_at = max(time.monotonic(), beat_after(self._streamed_at), not_before) + JOIN_SECONDS
            path.send_at(self._committer, self._streamed_at)

    def _note_progress(self, draft: CommitRequest) -> None:
        draft.open_steps[:] = itertools.islice(self._open_steps.values(), _SHOWN_OPEN_STEPS)
        draft.usage.CopyFrom(self._usage)
        under_way = (activity for activity, count in self._activities.items() if count)
        draft.activity = max(under_way, default=run_pb2.RUN_ACTIVITY_UNSPECIFIED)

    def _add(
        self, draft: CommitRequest, kind: run_pb2.EventKind.ValueType, namespace: Sequence[str], **fields: Any
    ) -> StoredEvent:
        run = self._run
        event = run_pb2.Event(segment=run.segment, attempt=run.attempt, kind=kind, namespace=namespace, **fields)
        if namespace and event.step_id and kind in (run_pb2.EVENT_KIND_TOKEN, run_pb2.EVENT_KIND_DETAIL):
            self._nested_steps[event.step_id] = tuple(namespace)
        return draft.events.add(event=event)
