"""Folds a run's events into what the playground shows of it before its session's state has that."""

from collections import deque
from dataclasses import dataclass
from typing import Any, Literal

from stepwell.v1 import run_pb2 as pb
from stepwell.v1.assistant_pb2 import GraphShape
from stepwell_observer.console import messages
from stepwell_observer.console.messages import Message, Part
from stepwell_observer.console.playground.path import Path, place_of

_LATEST_ENTRIES = 200


@dataclass(slots=True)
class Entry:
    """Represents one line in the list of a run's steps."""

    kind: Literal["node", "step", "notice", "custom", "gap"]
    event: pb.Event
    data: Any = None
    """For a node, the JSON of what it returned, or None until it has."""

    @property
    def place(self) -> tuple[str, ...]:
        return (*place_of(self.event.namespace), self.event.node)


@dataclass(slots=True)
class Draft:
    """Holds a message that a model is writing, or that a node has returned and no checkpoint may have yet."""

    message: Message
    place: tuple[str, ...]
    is_streamed: bool = False
    is_over: bool = False
    """The root graph's node in which it was made has ended."""


class Progress:
    """What the events of one run have said so far."""

    def __init__(self, shape: GraphShape) -> None:
        self.cursor = 0
        self.path = Path(shape)
        self.entries: deque[Entry] = deque(maxlen=_LATEST_ENTRIES)
        self._drafts: dict[str, Draft] = {}
        self._tells_starts = False

    def add(self, event: pb.Event) -> bool:
        """Take the next event, and say whether the run or its session's state may have changed with it."""
        if event.sequence <= self.cursor and event.kind != pb.EVENT_KIND_GAP:
            return False
        self.cursor, data = event.sequence, messages.parse(event.data_json or "null")
        match event.kind:
            case pb.EVENT_KIND_TOKEN:
                return self._write(event)
            case pb.EVENT_KIND_NODE:
                self._tells_starts = True
                self._start(event)
                self.entries.append(Entry("node", event))
            case pb.EVENT_KIND_UPDATE:
                self._end(event, data)
            case pb.EVENT_KIND_RESET:
                for step_id in data["step_ids"]:
                    self._drafts.pop(step_id, None)
            case pb.EVENT_KIND_STEP:
                self.entries.append(Entry("step", event, data))
            case pb.EVENT_KIND_NOTICE:
                self.entries.append(Entry("notice", event, data))
            case pb.EVENT_KIND_CUSTOM:
                self.entries.append(Entry("custom", event, event.data_json))
                return False
            case pb.EVENT_KIND_GAP:
                self.entries.append(Entry("gap", event))
            case pb.EVENT_KIND_STATE if event.state == pb.RUN_STATE_RUNNING:
                self.path.restart()
            case pb.EVENT_KIND_STATE if event.state == pb.RUN_STATE_SUCCEEDED:
                self.path.finish()
                self._drafts.clear()
        return True

    def drafts(self, transcript: list[Message]) -> list[Draft]:
        """Return those that the transcript does not show. It is read apart from the events, so either can be ahead."""
        asked = max((index for index, message in enumerate(transcript) if message.role == "user"), default=-1)
        known, shown = transcript[asked + 1 :], []
        returned = [draft.message for draft in self._drafts.values() if not draft.is_streamed]
        replies = [message.text for message in (*known, *returned) if message.role == "assistant"]
        for draft in self._drafts.values():
            if draft.is_streamed and not any(reply.startswith(draft.message.text) for reply in replies):
                shown.append(draft)
            elif not draft.is_streamed and draft.message not in known:
                known.append(draft.message)
                shown.append(draft)
        return shown

    def _write(self, event: pb.Event) -> bool:
        if draft := self._drafts.get(event.step_id):
            draft.message.parts[0].text += event.text
            return False
        place = (*place_of(event.namespace), event.node)
        if not self._tells_starts and place not in self.path.open:
            self._start(event)
        self._drafts[event.step_id] = Draft(Message("assistant", parts=[Part("text", event.text)]), place, True)
        return True

    def _start(self, event: pb.Event) -> None:
        self.path.start(event.namespace, event.node)
        # The superstep before this one is stored, and what it did not keep is no part of the conversation.
        self._drafts = {key: draft for key, draft in self._drafts.items() if not draft.is_over}

    def _end(self, event: pb.Event, update: Any) -> None:
        self.path.end(event.namespace, event.node)
        ended = Entry("node", event, event.data_json)
        for entry in reversed(self.entries):
            started = entry.event
            is_open = entry.kind == "node" and entry.data is None
            if is_open and (started.namespace, started.node) == (event.namespace, event.node):
                entry.data = ended.data
                break
        else:
            self.entries.append(ended)
        for index, message in enumerate(_new_messages(update)):
            self._drafts[f"{event.sequence}/{index}"] = Draft(message, ended.place)
        if not event.namespace:
            for draft in self._drafts.values():
                draft.is_over |= draft.place[0] == event.node


def _new_messages(update: Any) -> list[Message]:
    """A node may return the whole conversation, of which only what follows the user's last message can be new."""
    found: list[Message] = []
    for part in update if isinstance(update, list) else [update]:
        said = part.get("messages") if isinstance(part, dict) else None
        for message in map(messages.read, said if isinstance(said, list) else [said]):
            if message.role == "user":
                found.clear()
            elif message.role in ("assistant", "tool"):
                found.append(message)
    return found
