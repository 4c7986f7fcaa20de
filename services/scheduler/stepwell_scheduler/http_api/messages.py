"""The two message modes, from what a run recorded of them. A run that did not ask for them has only its updates."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.messages import AIMessageChunk, message_chunk_to_message

from stepwell.v1.run_pb2 import Event

BLANK_CHUNK = AIMessageChunk(content="").model_dump()


class Piece(NamedTuple):
    """One item of a message mode."""

    namespace: tuple[str, ...]
    message: dict[str, Any]
    """A chunk, or a whole message."""
    metadata: dict[str, Any]
    first: bool


@dataclass(slots=True)
class _Reply:
    """A model's reply that is being streamed."""

    namespace: tuple[str, ...]
    metadata: dict[str, Any]
    template: dict[str, Any] | None = None
    ids: set[str] = field(default_factory=set)


class Messages:
    """Follows one segment's events, and gives the messages and chunks that each adds."""

    def __init__(self, run_id: str, thread_id: str, *, joins_chunks: bool) -> None:
        self.recorded = False
        self._run_id = run_id
        self._thread_id = thread_id
        self._joins_chunks = joins_chunks
        self._replies: dict[str, _Reply] = {}
        self._chunks: dict[str, list[AIMessageChunk]] = {}
        self._seen: set[str] = set()
        self._settled: set[str] = set()
        """The messages that came before the run last changed hands. A node that runs again may give them again."""

    def know(self, state: Any) -> None:
        """A node that returns what the state holds already has made no message."""
        self._seen |= {message["id"] for message in _messages_in(state) if message.get("id")}

    def detail(self, event: Event, data: dict[str, Any]) -> Iterator[Piece]:
        match data:
            case {"messages_mode": True}:
                self.recorded, self._settled = True, set(self._seen)
            case {"whole": message, "metadata": metadata} if message["id"] not in self._settled:
                yield self._piece(tuple(event.namespace), message, metadata)
            case {"reply": metadata}:
                self._replies[event.step_id] = _Reply(tuple(event.namespace), metadata)
            case {"template": template} if reply := self._replies.get(event.step_id):
                reply.template = template
            case {"chunk": chunk} if reply := self._replies.get(event.step_id):
                reply.template = None
                yield self._of_reply(reply, BLANK_CHUNK | chunk if chunk["type"] == "AIMessageChunk" else chunk)

    def token(self, event: Event) -> Iterator[Piece]:
        if (reply := self._replies.get(event.step_id)) and reply.template:
            content = [block | {"text": event.text} for block in reply.template.get("content", ())] or event.text
            yield self._of_reply(reply, BLANK_CHUNK | reply.template | {"content": content})

    def reset(self, step_ids: list[str]) -> Iterator[Piece]:
        for reply in filter(None, (self._replies.pop(step_id, None) for step_id in step_ids)):
            for id in sorted(reply.ids):
                yield self._piece(reply.namespace, {"type": "remove", "id": id, "content": ""}, reply.metadata)
                self._chunks.pop(id, None)
                self._seen.discard(id)
                self._settled.discard(id)

    def update(self, event: Event) -> Iterator[Piece]:
        namespace = tuple(event.namespace)
        where = {"langgraph_node": event.node, "langgraph_checkpoint_ns": "|".join((*namespace, event.node))}
        for index, message in enumerate(_messages_in(json.loads(event.data_json))):
            id = message.get("id") or f"{self._run_id}-{event.sequence}-{index}"
            # As in LangGraph, what a node returns as a plain dict shows in the state alone.
            if id not in self._seen and "response_metadata" in message:
                yield self._piece(namespace, message | {"id": id}, where | {"thread_id": self._thread_id})

    def so_far(self, id: str) -> list[Any]:
        """Give the message that its chunks make. They are joined only now, since a client that rejoins skips most."""
        first, *others = self._chunks[id]
        self._chunks[id] = [first + others if others else first]
        return [message_chunk_to_message(self._chunks[id][0])]

    def _of_reply(self, reply: _Reply, message: dict[str, Any]) -> Piece:
        reply.ids.add(message["id"])
        return self._piece(reply.namespace, message, reply.metadata)

    def _piece(self, namespace: tuple[str, ...], message: dict[str, Any], metadata: dict[str, Any]) -> Piece:
        first = message["id"] not in self._seen
        self._seen.add(message["id"])
        if self._joins_chunks and message["type"] == "AIMessageChunk":
            self._chunks.setdefault(message["id"], []).append(AIMessageChunk(**message))
        return Piece(namespace, message, metadata | {"run_id": self._run_id}, first)


def _messages_in(data: Any, depth: int = 3) -> Iterator[dict[str, Any]]:
    """An update is a message, holds some under its keys, or is a list of updates."""
    if isinstance(data, dict) and "content" in data and isinstance(data.get("id", 0), str | None):
        yield data
    elif depth and isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _messages_in(item, depth - 1)
