"""How far each partition's feed has been taken in. The feed repeats, but never reorders."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from stepwell._sql.columns import put_rows
from stepwell._wire.ids import PARTITIONS
from stepwell_observer.tables import CURSORS

EVERY_PARTITION = range(PARTITIONS)

_LOCK = (
    select(CURSORS)
    .where(CURSORS.c.partition.in_(bindparam("partitions", expanding=True)))
    .order_by(CURSORS.c.partition)
    .with_for_update()
)


class Cursors(NamedTuple):
    """Holds the cursors of a partition's last entry that is in the traces, and of its last in the ledger."""

    stored: bytes
    counted: bytes


def sortable(cursor: str) -> bytes:
    """Convert a cursor of the feed to bytes that sort as its entries do."""
    milliseconds, _, number = cursor.partition("-")
    return int(milliseconds).to_bytes(8) + int(number).to_bytes(8)


def lock_partitions(connection: Connection, partitions: Iterable[int]) -> dict[int, Cursors]:
    """Keep every other writer out of some partitions until the transaction ends, and return their cursors."""
    rows = connection.execute(_LOCK, {"partitions": list(set(partitions))}).all()
    return {partition: Cursors(stored, counted) for partition, stored, counted in rows}


def move_cursors(connection: Connection, cursors: Mapping[int, Cursors]) -> None:
    put_rows(connection, CURSORS, [{"partition": partition, **one._asdict()} for partition, one in cursors.items()])
