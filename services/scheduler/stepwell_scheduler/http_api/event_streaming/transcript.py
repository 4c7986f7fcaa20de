"""The messages that a segment has streamed, and how one of them is taken back from a page."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from stepwell_scheduler import plain
from stepwell_scheduler.http_api.event_streaming.blocks import Data, MessageEvents

Namespace = tuple[str, ...]


class Item(NamedTuple):
    """An event that has no id yet."""

    method: str
    namespace: Namespace
    data: Any
    node: str = ""


class _Message(NamedTuple):
    """A message, and where its events go."""

    events: MessageEvents
    namespace: Namespace
    node: str


class Transcript:
    """Takes a segment's messages and states in order, and gives the events for each."""

    def __init__(self) -> None:
        self._messages: dict[str, _Message] = {}
        self._open: dict[str, _Message] = {}
        self._states: dict[Namespace, Any] = {}

    @property
    def has_state(self) -> bool:
        return () in self._states

    def message(self, namespace: Namespace, message: Data, node: str) -> Iterator[Item]:
        id = message["id"]
        if message["type"] == "remove":
            yield from self._retract(id)
            return
        if (known := self._messages.get(id)) and message["type"] != "AIMessageChunk":
            yield from self._sent(known, known.events.finish())
            known = None
        if known is None:
            # The hook takes a message in this namespace to belong to a tool, and waits for the state that holds it.
            below = (f"tools:{message['tool_call_id']}",) if message.get("tool_call_id") else ()
            known = _Message(MessageEvents(message), namespace + below, node)
        if id not in self._open:
            self._messages[id] = known = known._replace(node=self._free_name(known.namespace, node))
        yield from self._sent(known, known.events.add(message))

    def state(self, namespace: Namespace, values: Any) -> Iterator[Item]:
        self._states[namespace] = values
        yield Item("values", namespace, values)

    def finish_below(self, namespace: Namespace) -> Iterator[Item]:
        """A step has ended, and so have its replies, even if no chunk has said so."""
        for message in list(self._open.values()):
            if message.namespace[: len(namespace)] == namespace:
                yield from self._sent(message, message.events.finish())

    def retract_open(self) -> Iterator[Item]:
        for id in list(self._open):
            yield from self._retract(id)

    def _free_name(self, namespace: Namespace, node: str) -> str:
        """The hook follows one message at a time for each namespace and node."""
        taken = {one.node for one in self._open.values() if one.namespace == namespace}
        names = itertools.chain([node], (f"{node}:{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in taken)

    def _retract(self, id: str) -> Iterator[Item]:
        """The protocol has no event for this. But the hook drops a message that one state has and the next lacks."""
        if (message := self._messages.pop(id, None)) is None:
            return
        # A page shows a subgraph's messages among those of the graph above it too.
        places = [one for one in dict.fromkeys([message.namespace, message.namespace[:-1]]) if one in self._states]
        states = {place: orjson.loads(plain.to_json(self._states[place])) for place in places}
        if any(one.get("id") == id for state in states.values() for some in _chats(state).values() for one in some):
            return  # A node has removed it, and the next state will say so.
        if id not in self._open:
            message = message._replace(node=self._free_name(message.namespace, message.node))
        yield from self._sent(message, message.events.withdraw())
        blank = {"type": "ai", "id": id, "content": ""}
        for place, state in states.items():
            if chats := _chats(state):
                yield Item("values", place, state | {key: [*some, blank] for key, some in chats.items()})
                yield Item("values", place, state)

    def _sent(self, message: _Message, events: Iterator[Data]) -> Iterator[Item]:
        id = message.events.id
        for data in events:
            yield Item("messages", message.namespace, data | {"message_id": id}, message.node)
        if message.events.is_open:
            self._open[id] = message
        else:
            self._open.pop(id, None)


def _chats(state: Any) -> dict[str, list[Data]]:
    """Give each of a state's lists of messages, since a page may show any of them."""
    lists = {key: one for key, one in state.items() if one and isinstance(one, list)} if isinstance(state, dict) else {}
    return {key: some for key, some in lists.items() if all(isinstance(one, dict) and "content" in one for one in some)}
