"""A session's values as a tree of blobs, so that a checkpoint adds only what changed.

The first byte of a node's payload says what it is. Stored sessions depend on these:

    v  a leaf: LangGraph's name for the encoding, a colon, and its bytes
    l  a list, and `s` a span of one (stepwell._wire.blobs)
    g  a group of a list's small items: a msgpack array of leaf payloads
    d  a dict: a msgpack array of its keys; the children are its values
    m  a dict of many keys: the child is a list of dicts of one key each
    n  a DeltaChannel's snapshot of its one child
    p  a Send: a leaf payload of the Send without its argument, which is the child
"""

from collections import deque
from typing import Any

import msgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Send

from stepwell._wire import blobs
from stepwell_scheduler.checkpoints.shadows import Shadow, Shadows

SERDE = JsonPlusSerializer()

# A node costs about 100 bytes of its own, so small things share one.
_GROUP_BYTES = 512
_MAX_DICT_DEPTH = 3
_MAX_DICT_KEYS = 256
_NODE_OVERHEAD_BYTES = 150
_LONG_LIST = 32


def pack(value: object) -> bytes:
    encoding, data = SERDE.dumps_typed(value)
    return b"v%b:%b" % (encoding.encode(), data)


def unpack(payload: bytes) -> Any:
    encoding, _, data = payload[1:].partition(b":")
    return SERDE.loads_typed((encoding.decode(), data))


class Values:
    """Every node here is stored already, or waits in `unsent` for the next commit. Any thread may encode."""

    def __init__(self) -> None:
        self.nodes: dict[bytes, bytes] = {}
        self.unsent: deque[tuple[bytes, bytes]] = deque()
        self.shadows = Shadows()
        self._messages: dict[bytes, Shadow] = {}
        self._conversation: tuple[bytes, list[Shadow]] = b"", []
        """The last long list of messages that was encoded, which the next run will probably start from."""
        self._node_bytes = 0

    @property
    def size(self) -> int:
        return self._node_bytes + self.shadows.size

    def learn(self, ref: bytes, node: bytes) -> None:
        self.nodes[ref] = node
        self._node_bytes += len(node) + _NODE_OVERHEAD_BYTES

    def put(self, node: bytes) -> bytes:
        ref = blobs.ref_of(node)
        if ref not in self.nodes:
            # In this order, so that no other thread can commit a reference to the node before the node.
            self.unsent.append((ref, node))
            self.learn(ref, node)
        return ref

    def encode(self, value: Any, depth: int = 0) -> bytes:
        kind = type(value)
        if kind is list:
            if shadows := self.shadows.of_all(value):
                return self._encode_conversation(shadows)
            return blobs.put_list(self._encode_items(value), self.put)
        if kind is dict and depth < _MAX_DICT_DEPTH and _is_worth_splitting(value):
            children = [self.encode(item, depth + 1) for item in value.values()]
            return self.put(blobs.make_node(b"d" + msgpack.packb(list(value)), children))
        if kind is _DeltaSnapshot:
            return self.put(blobs.make_node(b"n", [self.encode(value.value)]))
        if kind is Send:
            envelope = pack(Send(value.node, None, timeout=value.timeout))
            return self.put(blobs.make_node(b"p" + envelope, [self.encode(value.arg, depth + 1)]))
        if isinstance(value, BaseMessage):
            return self._encode_message(self.shadows.of(value))
        return self.put(blobs.make_node(pack(value)))

    def encode_state(self, state: Any) -> bytes:
        """One small node over its channels' values, which a checkpoint of the same state holds too.

        No checkpoint holds a DeltaChannel's value, so a dict that is too large to split is stored by its entries.
        """
        if type(state) is not dict or not all(type(key) is str for key in state):
            return self.encode(state)
        children = []
        for value in state.values():
            if type(value) is dict and len(value) > _MAX_DICT_KEYS:
                entries = blobs.put_list([self.encode({key: item}) for key, item in value.items()], self.put)
                children.append(self.put(blobs.make_node(b"m", [entries])))
            else:
                children.append(self.encode(value))
        return self.put(blobs.make_node(b"d" + msgpack.packb(list(state)), children))

    def decode(self, ref: bytes) -> Any:
        """Raises KeyError if a node has not been read."""
        shadow = self._messages.get(ref)
        if shadow is not None and shadow.is_current():
            return shadow.message
        if ref == self._conversation[0] and all(map(Shadow.is_current, shadows := self._conversation[1])):
            return [shadow.message for shadow in shadows]
        node = self.nodes[ref]
        payload = blobs.payload_of(node)
        if payload == blobs.LIST:
            return self._decode_items(node)
        children = [self.decode(child) for child in blobs.children_of(node)]
        match payload[:1]:
            case b"d":
                return dict(zip(msgpack.unpackb(payload[1:]), children, strict=True))
            case b"m":
                return {key: item for entry in children[0] for key, item in entry.items()}
            case b"n":
                return _DeltaSnapshot(children[0])
            case b"p":
                envelope = unpack(payload[1:])
                return Send(envelope.node, children[0], timeout=envelope.timeout)
        value = unpack(payload)
        if isinstance(value, BaseMessage):
            self._remember(self.shadows.of(value), ref)
        return value

    def _encode_conversation(self, shadows: list[Shadow]) -> bytes:
        ref = blobs.put_list(refs := [shadow.ref or self._encode_message(shadow) for shadow in shadows], self.put)
        if len(shadows) >= _LONG_LIST and all(map(self._messages.__contains__, refs)):
            self._conversation = ref, shadows
        return ref

    def _encode_message(self, shadow: Shadow) -> bytes:
        if not shadow.ref:
            self._remember(shadow, self.put(blobs.make_node(pack(shadow.message))))
        return shadow.ref

    def _remember(self, shadow: Shadow, ref: bytes) -> None:
        shadow.ref = ref
        # Equal messages with no id must come back as separate objects, since each is about to get an id of its own.
        if shadow.message.id:
            self._messages[ref] = shadow

    def _encode_items(self, items: list[Any]) -> list[bytes]:
        refs: list[bytes] = []
        group: list[bytes] = []
        size = 0

        def close_group() -> None:
            nonlocal size
            refs.append(self.put(blobs.make_node(b"g" + msgpack.packb(group))))
            group.clear()
            size = 0

        for item in items:
            if BaseMessage in type(item).__mro__:
                ref = self._encode_message(self.shadows.of(item))
            elif type(item) is Send:
                ref = self.encode(item)
            elif len(payload := pack(item)) >= _GROUP_BYTES:
                ref = self.put(blobs.make_node(payload))
            else:
                group.append(payload)
                if (size := size + len(payload)) >= _GROUP_BYTES:
                    close_group()
                continue
            if group:
                close_group()
            refs.append(ref)
        if group:
            close_group()
        return refs

    def _decode_items(self, node: bytes) -> list[Any]:
        items: list[Any] = []
        for ref in blobs.list_items(node, self.nodes):
            if self.nodes[ref].startswith(_GROUP_START):
                items += map(unpack, msgpack.unpackb(self.nodes[ref][len(_GROUP_START) :]))
            else:
                items.append(self.decode(ref))
        return items


_GROUP_START = blobs.make_node(b"g")


def _is_worth_splitting(value: dict[Any, Any]) -> bool:
    return (
        len(value) <= _MAX_DICT_KEYS
        and all(type(key) is str for key in value)
        and any(
            isinstance(item, list | dict | BaseMessage) or (type(item) is str and len(item) >= _GROUP_BYTES)
            for item in value.values()
        )
    )
