"""Column types and statements that mean the same on PostgreSQL and on SQLite."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import zstandard
from sqlalchemy import BigInteger, Connection, Dialect, Integer, LargeBinary, Table, TypeDecorator
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")

SERIAL = BigInteger().with_variant(Integer, "sqlite")
"""The type of a primary key that the database counts up by itself."""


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


def insert_into(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT that can take an ON CONFLICT clause."""
    return (sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert)(table)


def add_rows(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows whose primary keys are new."""
    if rows:
        connection.execute(insert_into(connection, table).on_conflict_do_nothing(), rows)


def put_rows(connection: Connection, table: Table, rows: list[dict[str, Any]], *, keep: Iterable[str] = ()) -> None:
    """Insert rows, or overwrite those with the same primary keys, except for the columns to `keep`."""
    if rows:
        insert = insert_into(connection, table)
        changed = rows[0].keys() - {*keep, *table.primary_key.columns.keys()}
        changes = {name: insert.excluded[name] for name in sorted(changed)}
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes), rows)


def batches(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Cut items into lists that are short enough for an IN clause."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch
