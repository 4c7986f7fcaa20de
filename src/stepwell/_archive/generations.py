"""SQL's side of the generations, which Redis gives out in the same instant as whatever is then written to SQL.

A write is refused if a later one would make it wrong. So a replica that was frozen undoes nothing when it wakes.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, Row, Table, bindparam, select

from stepwell._sql.columns import put_rows
from stepwell._sql.database import SqlDatabase


class Generations:
    """Reads, locks and advances the rows of a service's partitions."""

    def __init__(self, sql: SqlDatabase, table: Table) -> None:
        self._sql = sql
        self._table = table
        wanted = table.c.number.in_(bindparam("numbers", expanding=True))
        self._read = select(table.c.number, table.c.generation).where(wanted)
        self._lock = select(table).where(wanted).order_by(table.c.number).with_for_update()

    async def stored(self, partitions: Iterable[int]) -> dict[int, int]:
        """Return each partition's generation, or -1 where a restore has left it out."""
        numbers = list(partitions)
        rows = await self._sql.read(lambda connection: connection.execute(self._read, {"numbers": numbers}).all())
        return dict.fromkeys(numbers, -1) | {row.number: row.generation for row in rows}

    def lock(self, connection: Connection, partitions: Iterable[int]) -> dict[int, Row[Any]]:
        """Keep other writers from these partitions until the transaction ends, and return their rows."""
        return {row.number: row for row in connection.execute(self._lock, {"numbers": list(partitions)})}

    def advance(
        self,
        connection: Connection,
        locked: Mapping[int, Row[Any]],
        generations: Mapping[int, int],
        *,
        deletes: bool = False,
    ) -> None:
        """Note writes of these generations, in the partitions that `lock` has found.

        After one that `deletes`, each write that was read before it is refused, since it might undo the deletion.
        """
        rows = [
            {"number": at, "generation": max(row.generation, to), "deleted": max(row.deleted, to if deletes else 0)}
            for at, to in generations.items()
            if (row := locked.get(at))
        ]
        put_rows(connection, self._table, rows)
