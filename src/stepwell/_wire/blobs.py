"""The content-addressed nodes in which checkpoints and traces are stored.

A node is its children's refs and a payload, and its ref is its hash, so a value that many checkpoints hold is stored
once. Whoever stores nodes can follow the children without understanding any payload.
"""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence

REF_SIZE = 16
LIST = b"l"
"""The payload of a list. Its children are items and spans, in order."""
SPAN = b"s"
"""The payload of a stretch of a list, which other versions of the list share."""
JOINED = b"c"
"""The payload of a trace's leaf that is stored in pieces. Its one child is the list of them, each after a PIECE."""
PIECE = b"p"
_SPAN_ODDS = 8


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


def list_items(node: bytes, nodes: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """The refs of a list's items. An item that `nodes` lacks may be a span."""
    for ref in children_of(node):
        child = nodes.get(ref, b"")
        if child[_payload_start(child) :][:2] == SPAN:
            yield from list_items(child, nodes)
        else:
            yield ref


def reachable(roots: Iterable[bytes], nodes: Mapping[bytes, bytes]) -> set[bytes]:
    """The refs that the roots lead to, as far as `nodes` shows."""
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
    while missing := {ref for ref in reachable(roots, nodes) if ref not in nodes}:
        if not (found := await read(list(missing))):
            return missing
        nodes.update(found)
    return set()


def to_json(ref: bytes, nodes: Mapping[bytes, bytes]) -> bytes:
    """For a trace's node, which is a list, or `j` and JSON text. One that was lost when the feed overflowed is null."""
    if (node := nodes.get(ref)) is None:
        return b"null"
    if payload_of(node) == LIST:
        return b"[%b]" % b",".join(to_json(item, nodes) for item in list_items(node, nodes))
    return whole_payload(node, nodes)[1:] or b"null"


def whole_payload(node: bytes, nodes: Mapping[bytes, bytes]) -> bytes:
    """That of a trace's leaf, whether or not it is in pieces. It is empty if one of them was lost."""
    if (payload := payload_of(node)) != JOINED:
        return payload
    if (pieces := children_of(node)[0]) not in nodes:
        return b""
    refs = list(list_items(nodes[pieces], nodes))
    return b"".join(payload_of(nodes[ref])[1:] for ref in refs) if all(ref in nodes for ref in refs) else b""
