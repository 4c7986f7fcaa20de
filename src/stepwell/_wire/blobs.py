"""The content-addressed nodes in which checkpoints and traces are stored.

A node is its children's refs and a payload, and its ref is its hash, so a value that many checkpoints hold is stored
once. Whoever stores nodes can follow the children without understanding any payload.
"""

import hashlib
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence

REF_SIZE = 16
LIST = b"l"
"""The payload of a list. Its children are items and spans, in order."""
SPAN = b"s"
"""The payload of a stretch of a list, which other versions of the list share."""
JOINED = b"c"
"""The payload of a leaf that is stored in pieces. Its one child is the list of them, each after a PIECE."""
PIECE = b"p"
_SPAN_ODDS = 8
_MIXER = int.from_bytes(hashlib.blake2b(b"stepwell", digest_size=16).digest()) | 1
_PIECE_END = re.compile(b"\x5a[\x00-\x7f]")
_MIN_PIECE, _MAX_PIECE = 512, 2048
_MIXED_AT_ONCE = 2**20
_READ_AT_ONCE = 4096


def make_node(payload: bytes, children: Sequence[bytes] = ()) -> bytes:
    return b"".join((len(children).to_bytes(4), *children, payload))


def ref_of(node: bytes) -> bytes:
    return hashlib.blake2b(node, digest_size=REF_SIZE).digest()


def split_refs(joined: bytes) -> list[bytes]:
    return [joined[start : start + REF_SIZE] for start in range(0, len(joined), REF_SIZE)]


def children_of(node: bytes) -> list[bytes]:
    return split_refs(node[4 : _payload_start(node)])


def payload_of(node: bytes) -> bytes:
    return node[_payload_start(node) :]


def _payload_start(node: bytes) -> int:
    return 4 + REF_SIZE * int.from_bytes(node[:4])


def put_list(items: list[bytes], put: Callable[[bytes], bytes]) -> bytes:
    """Store a list of refs through `put`, which takes a node and gives its ref.

    A span ends where an item's hash says so, not at a fixed position, and spans are grouped again by the same rule.
    Two lists that differ by an append, an edit or a cut at the front therefore share all but O(log n) nodes.
    """
    loose: list[bytes] = []
    while len(items) > _SPAN_ODDS:
        spans, start = [], 0
        for end, ref in enumerate(items, 1):
            # The second test keeps a run of equal items from making one endless span.
            if (ref[0] % _SPAN_ODDS == 0 and end - start > 1) or end - start == 8 * _SPAN_ODDS:
                spans.append(put(make_node(SPAN, items[start:end])))
                start = end
        loose = items[start:] + loose
        items = spans
    return put(make_node(LIST, items + loose))


def put_leaf(payload: bytes, put: Callable[[bytes], bytes], whole_up_to: int) -> bytes:
    """Store a payload through `put`. A longer one is cut into pieces of about a kilobyte where its content says so,
    and therefore shares with its other versions all but the pieces around a change."""
    if len(payload) <= whole_up_to:
        return put(make_node(payload))
    return put(make_node(JOINED, [put_list([put(make_node(PIECE + piece)) for piece in _pieces(payload)], put)]))


def _pieces(payload: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(payload):
        stretch = payload[start : start + _MIXED_AT_ONCE]
        # Each byte of the product depends on the 16 before it, so this is a rolling hash at the speed of C.
        mixed = (int.from_bytes(stretch, "little") * _MIXER).to_bytes(len(stretch) + 16, "little")
        at, last_start = 0, len(stretch) - (1 if len(stretch) < _MIXED_AT_ONCE else _MAX_PIECE)
        while at <= last_start:
            found = _PIECE_END.search(mixed, at + _MIN_PIECE, at + _MAX_PIECE)
            end = min(found.end() if found else at + _MAX_PIECE, len(stretch))
            yield stretch[at:end]
            at = end
        start += at


def list_items(node: bytes, nodes: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """Return the refs of a list's items. An item that `nodes` lacks may be a span."""
    for ref in children_of(node):
        child = nodes.get(ref, b"")
        if child[_payload_start(child) :][:2] == SPAN:
            yield from list_items(child, nodes)
        else:
            yield ref


def reachable(roots: Iterable[bytes], nodes: Mapping[bytes, bytes]) -> set[bytes]:
    """Return the refs that the roots lead to, as far as `nodes` shows."""
    seen: set[bytes] = set()
    frontier = set(roots)
    while frontier:
        seen |= frontier
        frontier = {child for ref in frontier if ref in nodes for child in children_of(nodes[ref])} - seen
    return seen


async def gather(
    roots: Iterable[bytes],
    nodes: MutableMapping[bytes, bytes],
    read: Callable[[list[bytes]], Awaitable[Mapping[bytes, bytes]]],
) -> set[bytes]:
    """Add to `nodes` all that the roots lead to, through `read`, and return the refs that are not stored."""
    seen, frontier, missing = set[bytes](), set(roots), set[bytes]()
    while frontier:
        seen |= frontier
        if wanted := [ref for ref in frontier if ref not in nodes]:
            nodes.update(await read(wanted[:_READ_AT_ONCE]))
            # A read can stop at a page's end, but gives something if it can.
            if not any(ref in nodes for ref in wanted[:_READ_AT_ONCE]):
                missing.update(wanted[:_READ_AT_ONCE])
        unread = {ref for ref in wanted if ref not in nodes} - missing
        frontier = ({child for ref in frontier if ref in nodes for child in children_of(nodes[ref])} - seen) | unread
    return missing


def to_json(ref: bytes, nodes: Mapping[bytes, bytes]) -> bytes:
    """Return the JSON of a trace's node, which is a list, or `j` and JSON text.

    One that was lost when the feed overflowed is null.
    """
    if (node := nodes.get(ref)) is None:
        return b"null"
    if payload_of(node) == LIST:
        return b"[%b]" % b",".join(to_json(item, nodes) for item in list_items(node, nodes))
    return whole_payload(node, nodes)[1:] or b"null"


def whole_payload(node: bytes, nodes: Mapping[bytes, bytes]) -> bytes:
    """Return a leaf's payload, whether or not it is stored in pieces. It is empty if one of them was lost."""
    if (payload := payload_of(node)) != JOINED:
        return payload
    if (pieces := children_of(node)[0]) not in nodes:
        return b""
    refs = list(list_items(nodes[pieces], nodes))
    return b"".join(payload_of(nodes[ref])[1:] for ref in refs) if all(ref in nodes for ref in refs) else b""
