"""Column types and statements that mean the same on PostgreSQL and on SQLite."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import zstandard
from sqlalchemy import (
    ARRAY,
    Connection,
    Dialect,
    Executable,
    LargeBinary,
    Table,
    TypeDecorator,
    bindparam,
    func,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")

SMALL_ROWS = "small_rows"
"""The key in a table's `info` that says that its rows are of a few dozen bytes."""
_INSERTS: dict[str, Callable[[Table], postgresql.Insert | sqlite.Insert]] = {
    "postgresql": postgresql.insert,
    "sqlite": sqlite.insert,
}


class Utf8(TypeDecorator[str]):
    """Stores a user's text as bytes, since PostgreSQL's text cannot hold a NUL, and sorts by the server's locale."""

    impl = LargeBinary
    cache_ok = True

    @property
    def python_type(self) -> type[str]:
        return str

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.encode()

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.decode()


class Compressed(TypeDecorator[bytes]):
    """Stores bytes compressed, and with a checksum, so that a damaged row fails when it is read."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return None if value is None else zstandard.ZstdCompressor(level=1, write_checksum=True).compress(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return None if value is None else zstandard.decompress(value)


def add_rows(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows whose primary keys are new."""
    if rows:
        _insert(connection, table, rows, ())


def put_rows(connection: Connection, table: Table, rows: list[dict[str, Any]], *, keep: Iterable[str] = ()) -> None:
    """Insert rows, each with a key of its own, or overwrite those with the same keys but for the columns to `keep`."""
    if rows:
        _insert(connection, table, rows, tuple(sorted(rows[0].keys() - {*keep, *table.primary_key.columns.keys()})))


def sum_rows(connection: Connection, table: Table, rows: list[dict[str, Any]], counters: tuple[str, ...]) -> None:
    """Insert rows in order, each with a key of its own, or add their counters to the rows with the same keys."""
    if rows:
        _insert(connection, table, rows, counters, adds=True)


def _insert(
    connection: Connection, table: Table, rows: list[dict[str, Any]], changed: tuple[str, ...], *, adds: bool = False
) -> None:
    # For small rows, an array for each column costs PostgreSQL and its driver a third of what a statement for each
    # row does. For large ones it costs more, since an array is sent as text.
    names = tuple(rows[0]) if connection.dialect.name == "postgresql" and table.info.get(SMALL_ROWS) else ()
    arrays = {f"each_{name}": [row[name] for row in rows] for name in names}
    connection.execute(_upsert(connection.dialect.name, table, changed, names, adds), arrays or rows)


@functools.cache
def _upsert(dialect: str, table: Table, changed: tuple[str, ...], arrays: tuple[str, ...], adds: bool) -> Executable:
    insert = _INSERTS[dialect](table)
    if arrays:
        columns = (func.unnest(bindparam(f"each_{name}", type_=ARRAY(table.c[name].type))) for name in arrays)
        insert = insert.from_select(arrays, select(*columns))
    if not changed:
        return insert.on_conflict_do_nothing()
    values = {name: table.c[name] + insert.excluded[name] if adds else insert.excluded[name] for name in changed}
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=values)


def batches(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Cut items into lists that are short enough for an IN clause."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch
