"""SQL's side of the generations, which Redis gives out in the same instant as whatever is then written to SQL.

A write is refused if a later one would make it wrong. So a replica that was frozen undoes nothing when it wakes.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, Row, Table, bindparam, select, update

from stepwell._sql.database import SqlDatabase


class Generations:
    """Reads, locks and advances the rows of a service's partitions."""

    def __init__(self, sql: SqlDatabase, table: Table) -> None:
        self._sql = sql
        self._table = table
        self._wanted = table.c.number.in_(bindparam("numbers", expanding=True))
        self._read = select(table.c.number, table.c.generation).where(self._wanted)
        self._lock = select(table).where(self._wanted).order_by(table.c.number).with_for_update()
        is_later = (table.c.number == bindparam("at")) & (table.c.generation < bindparam("to"))
        self._advance = update(table).where(is_later).values(generation=bindparam("to"))

    async def stored(self, partitions: Iterable[int]) -> dict[int, int]:
        """Return each partition's generation, or -1 where a restore has left it out."""
        numbers = list(partitions)
        rows = await self._sql.read(lambda connection: connection.execute(self._read, {"numbers": numbers}).all())
        return dict.fromkeys(numbers, -1) | {row.number: row.generation for row in rows}

    def lock(self, connection: Connection, partitions: Iterable[int]) -> dict[int, Row[Any]]:
        """Keep other writers from these partitions until the transaction ends, and return their rows."""
        return {row.number: row for row in connection.execute(self._lock, {"numbers": list(partitions)})}

    def advance(self, connection: Connection, generations: Mapping[int, int]) -> None:
        if generations:
            connection.execute(self._advance, [{"at": at, "to": to} for at, to in generations.items()])

    def note_deletion(self, connection: Connection, partition: int, generation: int) -> None:
        """Refuse each write to the partition that was read before a deletion, which it might undo."""
        self.advance(connection, {partition: generation})
        columns = self._table.c
        is_later = (columns.number == partition) & (columns.deleted < generation)
        connection.execute(update(self._table).where(is_later).values(deleted=generation))
