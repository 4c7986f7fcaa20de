"""A session's values as a tree of blobs, so that a checkpoint adds only what changed.

The first byte of a node's payload says what it is. Stored sessions depend on these:

    v  a leaf: LangGraph's name for the encoding, a colon, and its bytes
    l  a list, and `s` a span of one (stepwell._wire.blobs)
    c  a long leaf, in pieces (stepwell._wire.blobs)
    g  in format 1, a group of a list's small items: a msgpack array of leaf payloads
    d  a dict: a msgpack array of its keys; the children are its values
    n  a DeltaChannel's snapshot of its one child
    p  a Send: a leaf payload of the Send without its argument, which is the child
"""

import itertools
import operator
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send

from stepwell._wire import blobs
from stepwell.errors import InputTooLarge
from stepwell_scheduler.storage.shadows import Shadow, Shadows, all_fit, is_message

SERDE = JsonPlusSerializer()

MAX_STATE_BYTES = 128 * 2**20

# A node costs about 100 bytes of its own, so small things share one. A message seldom changes, so it is seldom cut.
_WHOLE_UP_TO, _MESSAGE_WHOLE_UP_TO = 2048, 32_768
_SMALL_TEXT = 512
_MAX_KEYS, _MAX_CHANNELS = 32, 256
_MAX_DEPTH = 3
_LARGE_BYTES = 2**16
_NODE_OVERHEAD_BYTES = 150
_LONG_LIST = 32
_MSGPACK = b"vmsgpack:"
_REF_OF, _SIZE_OF = operator.attrgetter("ref"), operator.attrgetter("size")


def pack(value: object) -> bytes:
    encoding, data = SERDE.dumps_typed(value)
    return b"v%b:%b" % (encoding.encode(), data)


def join_packed(payloads: Sequence[bytes]) -> bytes:
    """Give what `pack` would for a list, from what it gave for its items, which must be in msgpack."""
    header = msgpack.Packer().pack_array_header(len(payloads))
    return b"".join([_MSGPACK, header, *(payload.removeprefix(_MSGPACK) for payload in payloads)])


def unpack(payload: bytes) -> Any:
    encoding, _, data = payload[1:].partition(b":")
    return SERDE.loads_typed((encoding.decode(), data))


_NONE_NODE = blobs.make_node(pack(None))
"""Each edge that a graph follows is a write of None."""
_NONE_REF = blobs.ref_of(_NONE_NODE)


class Snapshot(NamedTuple):
    """The whole value of a DeltaChannel, which most checkpoints hold only as writes."""

    value: Any


class ValueTree:
    """Encodes one session's values as content-addressed nodes, and decodes them. Any thread may encode.

    Every node here is stored already, or waits in `unsent` for the next commit.
    """

    def __init__(self) -> None:
        self.nodes: dict[bytes, bytes] = {}
        self.unsent: deque[tuple[bytes, bytes]] = deque()
        self.shadows = Shadows()
        self._messages: dict[bytes, tuple[BaseMessage, Shadow]] = {}
        """One message object for each ref, which is kept so that it need not be decoded."""
        self._conversation: tuple[bytes, list[Shadow]] = b"", []
        """The last long list of messages that was encoded, which the next run will probably start from."""
        self._large: dict[bytes, int] = {}
        """The serialised size of each large value."""
        self.cut_leaves: dict[bytes, bytes] = {}
        """By its payload's hash, the ref of each large leaf. A step's update, write and checkpoint all hold it."""
        self._node_bytes = 0

    @property
    def size(self) -> int:
        return self._node_bytes + self.shadows.size

    def learn(self, ref: bytes, node: bytes) -> None:
        self.nodes[ref] = node
        self._node_bytes += len(node) + _NODE_OVERHEAD_BYTES

    def put(self, node: bytes) -> bytes:
        self._add(ref := blobs.ref_of(node), node)
        return ref

    def put_serialised(self, encoding: str, data: bytes) -> bytes:
        """Store a value that LangGraph has serialised already, as a leaf."""
        return blobs.put_leaf(b"v%b:%b" % (encoding.encode(), data), self.put, _WHOLE_UP_TO)

    def encode(self, value: Any) -> bytes:
        """Raises InputTooLarge, and then has stored nothing."""
        return self.encode_all([value])[0]

    def encode_all(self, values: Iterable[Any], beside: Iterable[bytes] = ()) -> list[bytes]:
        """The limit holds for these together with the values that have the refs `beside`."""
        encoding = _Encoding(self, sum(self._large.get(ref, 0) for ref in beside) if self._large else 0)
        refs = []
        for value in values:
            before = encoding.size
            refs.append(encoding.encode(value))
            if (size := encoding.size - before) >= _LARGE_BYTES:
                self._large[refs[-1]] = size
        for ref, node in encoding.nodes.items():
            self._add(ref, node)
        for message, shadow, ref in encoding.messages:
            self._remember(message, shadow, ref)
        if (shadows := encoding.conversation[1]) and all(map(self._messages.__contains__, map(_REF_OF, shadows))):
            self._conversation = encoding.conversation
        return refs

    def decode(self, ref: bytes) -> Any:
        """Raises KeyError if a node has not been read."""
        if (kept := self._messages.get(ref)) and (message := kept[1].unchanged()):
            return message
        if ref == self._conversation[0]:
            messages: list[Any] = [shadow.message() for shadow in self._conversation[1]]
            if all(messages) and all_fit(messages, self._conversation[1]):
                return messages
        node = self.nodes[ref]
        payload = blobs.payload_of(node)
        if payload == blobs.LIST:
            return self._decode_items(node)
        if payload == blobs.JOINED:
            if not (payload := blobs.whole_payload(node, self.nodes)):
                raise KeyError(ref)
            node = blobs.make_node(b"")
        children = [self.decode(child) for child in blobs.children_of(node)]
        match payload[:1]:
            case b"d":
                return dict(zip(msgpack.unpackb(payload[1:]), children, strict=True))
            case b"n":
                return Snapshot(children[0])
            case b"p":
                envelope = unpack(payload[1:])
                return Send(envelope.node, children[0], timeout=envelope.timeout)
        value = unpack(payload)
        if isinstance(value, BaseMessage):
            (shadow := self.shadows.of(value)).size = len(payload)
            self._remember(value, shadow, ref)
        return value

    def _add(self, ref: bytes, node: bytes) -> None:
        if ref not in self.nodes:
            # In this order, so that no other thread can commit a reference to the node before the node.
            self.unsent.append((ref, node))
            self.learn(ref, node)

    def _remember(self, message: BaseMessage, shadow: Shadow, ref: bytes) -> None:
        shadow.ref, shadow.payload = ref, b""
        # Equal messages with no id must come back as separate objects, since each is about to get an id of its own.
        if message.id:
            self._messages[ref] = message, shadow

    def _decode_items(self, node: bytes) -> list[Any]:
        items: list[Any] = []
        for ref in blobs.list_items(node, self.nodes):
            if self.nodes[ref].startswith(_GROUP_START):
                items += map(unpack, msgpack.unpackb(self.nodes[ref][len(_GROUP_START) :]))
            else:
                items.append(self.decode(ref))
        return items


_GROUP_START = blobs.make_node(b"g")


class _Encoding:
    """The nodes that some values add, which are kept only if all of them fit."""

    def __init__(self, values: ValueTree, size: int) -> None:
        self.size = size
        self.nodes: dict[bytes, bytes] = {}
        self.messages: list[tuple[BaseMessage, Shadow, bytes]] = []
        self.conversation: tuple[bytes, list[Shadow]] = b"", []
        self._values = values

    def encode(self, value: Any, depth: int = 0) -> bytes:
        if value is None:
            if _NONE_REF not in self._values.nodes:
                self.nodes[_NONE_REF] = _NONE_NODE
            return _NONE_REF
        kind, shadows = type(value), self._values.shadows
        if kind is list and (messages := shadows.of_all(items := value[:])):
            refs = list(map(_REF_OF, messages))
            self._count(sum(map(_SIZE_OF, itertools.compress(messages, refs))))
            if not all(refs):
                refs = [one.ref or self._encode_message(item, one) for item, one in zip(items, messages, strict=True)]
            ref = blobs.put_list(refs, self._put)
            if len(messages) >= _LONG_LIST:
                self.conversation = ref, messages
            return ref
        if kind is list and any(issubclass(one, BaseMessage | Send) for one in set(map(type, value))):
            return blobs.put_list([self.encode(item, depth + 1) for item in value], self._put)
        if kind is dict and depth < _MAX_DEPTH and _is_worth_splitting(value):
            children = [self.encode(item, depth + 1) for item in value.values()]
            return self._put(blobs.make_node(b"d" + msgpack.packb(list(value)), children))
        if kind is Snapshot:
            return self._put(blobs.make_node(b"n", [self.encode(value.value)]))
        if kind is Send:
            envelope = pack(Send(value.node, None, timeout=value.timeout))
            return self._put(blobs.make_node(b"p" + envelope, [self.encode(value.arg, depth)]))
        if is_message(value):
            if not (shadow := shadows.of(value)).ref:
                return self._encode_message(value, shadow)
            self._count(shadow.size)
            return shadow.ref
        self._count(len(payload := pack(value)))
        if len(payload) < _LARGE_BYTES:
            return blobs.put_leaf(payload, self._put, _WHOLE_UP_TO)
        cut, name = self._values.cut_leaves, blobs.ref_of(payload)
        if cut.get(name) not in self._values.nodes:
            cut[name] = blobs.put_leaf(payload, self._put, _WHOLE_UP_TO)
        return cut[name]

    def _encode_message(self, message: BaseMessage, shadow: Shadow) -> bytes:
        shadow.size = len(payload := shadow.payload or pack(message))
        self._count(shadow.size)
        self.messages.append((message, shadow, ref := blobs.put_leaf(payload, self._put, _MESSAGE_WHOLE_UP_TO)))
        return ref

    def _count(self, size: int) -> None:
        self.size += size
        if self.size > MAX_STATE_BYTES:
            raise InputTooLarge(
                f"a graph's state, or a node's update to it, is over the limit of {MAX_STATE_BYTES // 2**20} MiB; "
                "keep large data elsewhere, and a reference to it in the state"
            )

    def _put(self, node: bytes) -> bytes:
        if (ref := blobs.ref_of(node)) not in self._values.nodes:
            self.nodes[ref] = node
        return ref


def _is_worth_splitting(value: dict[Any, Any]) -> bool:
    """Say whether each value should have a node, as those of a state or an update should, which are channels'."""
    has_conversation = (type(item) is list and item and is_message(item[0]) for item in value.values())
    return (
        (len(value) <= _MAX_KEYS or (len(value) <= _MAX_CHANNELS and any(has_conversation)))
        and all(type(key) is str and len(key) < _SMALL_TEXT for key in value)
        and any(
            isinstance(item, list | dict | BaseMessage) or (type(item) is str and len(item) >= _SMALL_TEXT)
            for item in value.values()
        )
    )
