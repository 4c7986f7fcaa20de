"""Deletes one run's trace: its records, and then the content that no other run of its session shares.

Each function's caller holds the lock on the session's partition.
"""

from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import Connection, delete, select

from stepwell._archive.keys import SessionName
from stepwell._wire import blobs
from stepwell.v1.feed_pb2 import TraceRecord
from stepwell_observer.packs import SessionPacker, store_packs, unpack
from stepwell_observer.tables import CONTENT, RECORDS


def delete_run_records(connection: Connection, session: SessionName, run_id: str) -> None:
    connection.execute(delete(RECORDS).where(RECORDS.c.session_key == session.key, RECORDS.c.run_id == run_id))


def collect_content(connection: Connection, session: SessionName) -> None:
    """Rewrite each pack that holds a blob to which no record leads. One pack at a time is in memory."""
    roots, of_session = _roots(connection, session), CONTENT.c.session_key == session.key
    packs = connection.execute(select(CONTENT.c.bucket, CONTENT.c.id, CONTENT.c.refs).where(of_session)).all()

    def read(bucket: int, id: bytes) -> Iterator[tuple[bytes, bytes]]:
        query = select(CONTENT.c.refs, CONTENT.c.pack).where(of_session, CONTENT.c.bucket == bucket, CONTENT.c.id == id)
        for refs, pack in connection.execute(query).all():
            yield from zip(blobs.split_refs(refs), unpack(pack), strict=True)

    links: dict[int, dict[bytes, bytes]] = defaultdict(dict)
    for bucket, id, _ in packs:
        links[bucket] |= {ref: blobs.make_node(b"", blobs.children_of(node)) for ref, node in read(bucket, id)}
    used = {bucket: blobs.reachable(roots[bucket], nodes) for bucket, nodes in links.items()}
    for bucket, id, refs in packs:
        if not used[bucket].issuperset(blobs.split_refs(refs)):
            packer = SessionPacker(session.key)
            packer.add_blobs(bucket, ((ref, node) for ref, node in read(bucket, id) if ref in used[bucket]))
            connection.execute(delete(CONTENT).where(of_session, CONTENT.c.bucket == bucket, CONTENT.c.id == id))
            store_packs(connection, [packer])


def _roots(connection: Connection, session: SessionName) -> dict[int, set[bytes]]:
    """Give the refs that the session's records hold, by bucket."""
    roots: dict[int, set[bytes]] = defaultdict(set)
    for pack in connection.scalars(select(RECORDS.c.pack).where(RECORDS.c.session_key == session.key)):
        for record in map(TraceRecord.FromString, unpack(pack)):
            fields = (*record.ListFields(), *record.exchange.ListFields())
            roots[record.content_bucket] |= {value for field, value in fields if field.name.endswith("_ref")}
    return roots
