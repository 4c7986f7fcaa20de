"""The two message modes, from a run's tokens and updates."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwell.v1.run_pb2 import Event


class Piece(NamedTuple):
    namespace: tuple[str, ...]
    message: dict[str, Any]
    """A chunk, or a whole message that was never streamed."""
    metadata: dict[str, Any]
    so_far: dict[str, Any]
    first: bool
    last: bool


@dataclass(slots=True)
class _Reply:
    id: str
    namespace: tuple[str, ...]
    metadata: dict[str, Any]
    text: str = ""


class Messages:
    """Text comes as the model makes it. Tool calls come with the node's update, once guardrails have passed them."""

    def __init__(self, metadata: dict[str, Any]) -> None:
        self._metadata = metadata
        self._by_step: dict[str, _Reply] = {}
        self._open: dict[str, _Reply] = {}
        self._seen: set[str] = set()

    def know(self, state: Any) -> None:
        """A node that returns what the state holds already has made no message."""
        self._seen |= {message["id"] for message in _messages_in(state) if message.get("id")}

    def begin(self, event: Event, id: str, metadata: dict[str, Any]) -> None:
        self._by_step[event.step_id] = _Reply(id, tuple(event.namespace), self._metadata | metadata)

    def token(self, event: Event) -> Iterator[Piece]:
        if reply := self._by_step.get(event.step_id):
            first, self._open[reply.id] = not reply.text, reply
            reply.text += event.text
            so_far = _chunk(reply.id, reply.text) | {"type": "ai"}
            yield Piece(reply.namespace, _chunk(reply.id, event.text), reply.metadata, so_far, first, False)

    def reset(self, step_ids: list[str]) -> Iterator[Piece]:
        for step_id in step_ids:
            if (reply := self._by_step.pop(step_id, None)) and self._open.pop(reply.id, None):
                removal = {"type": "remove", "id": reply.id, "content": ""}
                yield Piece(reply.namespace, removal, reply.metadata, removal, False, True)

    def update(self, event: Event, data: Any) -> Iterator[Piece]:
        namespace = tuple(event.namespace)
        for index, message in enumerate(_messages_in(data)):
            if (id := message.get("id") or f"{self._metadata['run_id']}-{event.sequence}-{index}") in self._seen:
                continue
            self._seen.add(id)
            # As in LangGraph, what a node returns as a plain dict shows in the state alone.
            if "response_metadata" not in message:
                continue
            if reply := self._open.pop(id, None):
                yield Piece(reply.namespace, _last_chunk(message), reply.metadata, message, False, True)
            else:
                where = {"langgraph_node": event.node, "langgraph_checkpoint_ns": "|".join((*namespace, event.node))}
                yield Piece(namespace, (whole := message | {"id": id}), self._metadata | where, whole, True, True)


def _messages_in(data: Any, depth: int = 3) -> Iterator[dict[str, Any]]:
    """An update is a message, holds some under its keys, or is a list of updates."""
    if isinstance(data, dict) and "content" in data and isinstance(data.get("id", 0), str | None):
        yield data
    elif depth and isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _messages_in(item, depth - 1)


def _chunk(id: str, text: str) -> dict[str, Any]:
    return {
        "type": "AIMessageChunk",
        "id": id,
        "content": text,
        "name": None,
        "additional_kwargs": {},
        "response_metadata": {},
        "tool_calls": [],
        "invalid_tool_calls": [],
        "tool_call_chunks": [],
        "usage_metadata": None,
        "chunk_position": None,
    }


def _last_chunk(message: dict[str, Any]) -> dict[str, Any]:
    """All of a streamed reply but its text."""
    calls = [
        {**call, "args": json.dumps(call["args"]), "index": index, "type": "tool_call_chunk"}
        for index, call in enumerate(message.get("tool_calls", ()))
    ]
    return message | {"type": "AIMessageChunk", "content": "", "tool_call_chunks": calls, "chunk_position": "last"}
