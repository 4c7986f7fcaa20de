"""What a run that came by HTTP records beyond any other, so that its stream can be rebuilt from its log."""

import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage

from stepwell.errors import InputTooLarge
from stepwell.v1.run_pb2 import EVENT_KIND_DETAIL
from stepwell.v1.run_state_pb2 import Outcome, Question
from stepwell_scheduler.storage.event_sink import EventSink
from stepwell_scheduler.storage.outlines import Path
from stepwell_scheduler.storage.values import ValueTree

STEP_MODES = frozenset({"tasks", "checkpoints", "debug"})
PART_MODES = STEP_MODES | {"tools", "events"}
"""The stream modes of which a run records nothing unless it is asked to."""


def note_values(events: EventSink, tree: ValueTree, namespace: Sequence[str], values: Any) -> None:
    """Record a state as a ref to the blobs that the step's checkpoint holds anyway."""
    try:
        ref = tree.encode(values)
    except (TypeError, InputTooLarge):
        return  # A graph that has no checkpoints may hold what none could.
    events.event(EVENT_KIND_DETAIL, namespace, {"values": ref.hex()})


def note_messages_mode(events: EventSink) -> None:
    """From here on the log holds what LangGraph's `messages` mode yields, so a reader need not look in the updates."""
    events.event(EVENT_KIND_DETAIL, (), {"messages_mode": True})


def note_message(events: EventSink, namespace: Sequence[str], message: BaseMessage, metadata: dict[str, Any]) -> None:
    events.event(EVENT_KIND_DETAIL, namespace, {"whole": message, "metadata": metadata})


def note_claim(events: EventSink) -> None:
    """The graph starts, or starts again, so the parts that follow may repeat earlier ones."""
    events.event(EVENT_KIND_DETAIL, (), {"claim": True})


def note_part(
    events: EventSink,
    mode: str,
    namespace: Sequence[str],
    data: dict[str, Any],
    holes: Sequence[tuple[Path, str]],
    about: dict[str, Any],
) -> None:
    """Record an item of one of `PART_MODES`, as an outline and its holes. `about` is for its readers alone."""
    events.event(EVENT_KIND_DETAIL, namespace, {"part": mode, "data": data, "holes": holes} | about)


class ReplyWriter:
    """Records one reply: its metadata once, and then its chunks.

    Most chunks are text alone, which the TOKEN events hold anyway. For those it records a template, when that changes.
    """

    def __init__(self, events: EventSink, step_id: str, namespace: Sequence[str], metadata: dict[str, Any]) -> None:
        self._note = functools.partial(events.event, EVENT_KIND_DETAIL, namespace, step_id=step_id)
        self._template: dict[str, Any] | None = None
        self._note({"reply": metadata})

    def chunk(self, message: BaseMessage, text: str) -> None:
        """`text` is what the next TOKEN will hold."""
        template = _template_of(message) if text else None
        if template is None:
            fields = message.model_dump(warnings=False)
            if isinstance(message, AIMessageChunk):
                fields = {name: one for name, one in fields.items() if one or name == "content"}
            self._note({"chunk": fields})
        elif template != self._template:
            self._note({"template": template})
        self._template = template


def _template_of(chunk: BaseMessage) -> dict[str, Any] | None:
    """Give what a chunk has besides its text, or None if two chunks' texts could not be joined under that."""
    if not isinstance(chunk, AIMessageChunk) or chunk.name or chunk.additional_kwargs or chunk.chunk_position:
        return None
    if chunk.tool_call_chunks or chunk.usage_metadata or set(map(type, chunk.response_metadata.values())) - {str}:
        return None
    template = {"id": chunk.id, "response_metadata": dict(chunk.response_metadata)}
    match chunk.content:
        case str():
            return template
        case [{"type": "text", "text": str(), **rest}] if rest.keys() <= {"index", "id"}:
            return template | {"content": [{"type": "text", **rest}]}
    return None


def note_outcome(events: EventSink, outcome: Outcome) -> None:
    """State forgets a run's outcome when its next segment opens."""
    if outcome.questions:
        events.event(EVENT_KIND_DETAIL, (), {"interrupts": as_interrupts(outcome.questions)})
    elif outcome.error.type:
        error = {"error": outcome.error.type, "message": outcome.error.message}
        events.event(EVENT_KIND_DETAIL, (), {"error": error})


def as_interrupts(questions: Iterable[Question]) -> list[dict[str, Any]]:
    return [
        {"id": one.interrupt.id, "value": json.loads(one.interrupt.value_json)}
        | ({"response_schema": json.loads(one.schema_json)} if one.schema_json else {})
        for one in questions
    ]
