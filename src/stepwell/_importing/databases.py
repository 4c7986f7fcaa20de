"""Opens a source's database for reading alone, with the saver that goes with it.

No error repeats the source's name, since a name that is mistyped can still hold a password.
"""

import contextlib
import importlib
import os
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from stepwell._importing.values import OpaqueSerializer
from stepwell.errors import ConfigError

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

_URL = re.compile(r"(\w+)(?:\+\w+)?://(.*)", re.DOTALL)
_FORMS = "give postgresql://USER@HOST/DATABASE, sqlite:///PATH, or the path of a SQLite file"


class Database(ABC):
    """A read-only connection, for one thread at a time."""

    writes_table: str
    error: type[Exception]
    """What its driver raises."""
    _connection: Any

    @abstractmethod
    def rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Run a query whose parameters are written as `?`."""

    @abstractmethod
    def columns(self, table: str) -> set[str]:
        """Give a table's columns, or none if there is no such table."""

    @abstractmethod
    def saver(self) -> "BaseCheckpointSaver[str]": ...

    @abstractmethod
    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        """Make the block's reads see one moment, however the source's own graphs write meanwhile."""

    def close(self) -> None:
        self._connection.close()


class _PostgreSql(Database):
    """The database of langgraph-checkpoint-postgres."""

    writes_table = "checkpoint_writes"

    def __init__(self, url: str) -> None:
        self._module = _require("langgraph.checkpoint.postgres", "langgraph-checkpoint-postgres 'psycopg[binary]'")
        import psycopg

        self.error = psycopg.Error
        try:
            parts: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            parts = {}
        # With an unescaped @ or /, part of a password is taken for the host, the port or the database.
        if not parts or any("@" in parts.get(name, "") for name in ("host", "port", "dbname")):
            raise ConfigError("the source's URL is malformed; percent-encode its password, or set PGPASSWORD instead")
        parts.setdefault("connect_timeout", 10)
        try:
            self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **parts)
        except psycopg.Error as error:
            cause = str(error).replace(parts["password"], "***") if parts.get("password") else error
            raise ConfigError(f"cannot connect to the source: {cause}") from None
        # These go with each BEGIN. Behind a pooler, a setting of the session would reach the source's own clients.
        self._connection.read_only = True
        self._connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._connection.transaction():
            yield

    def rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self.snapshot():
            return list(self._connection.execute(query.replace("?", "%s"), parameters))

    def columns(self, table: str) -> set[str]:
        return {
            name for (name,) in self.rows("SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?)", table)
        }

    def saver(self) -> "BaseCheckpointSaver[str]":
        return cast("BaseCheckpointSaver[str]", self._module.PostgresSaver(self._connection, serde=OpaqueSerializer()))


class _Sqlite(Database):
    """The file of langgraph-checkpoint-sqlite."""

    writes_table = "writes"
    error = sqlite3.Error

    def __init__(self, path: Path) -> None:
        if not os.path.isfile(path):  # noqa: PTH113
            raise ConfigError(f"the source is not a file; {_FORMS}")
        self._module = _require("langgraph.checkpoint.sqlite", "langgraph-checkpoint-sqlite")
        path = path.resolve()
        # Even a reader makes a write-ahead log beside the file. Where none can be made, nothing writes to the file.
        is_frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        uri = f"{path.as_uri()}?mode=ro&immutable={int(is_frozen)}"
        try:
            self._connection = sqlite3.connect(uri, uri=True, check_same_thread=False, isolation_level=None)
        except sqlite3.Error as error:
            raise ConfigError(f"cannot open the source: {error}") from None
        self._connection.set_authorizer(_keep_journal_mode)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        self._connection.execute("BEGIN")
        try:
            yield
        finally:
            self._connection.execute("ROLLBACK")

    def rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        return list(self._connection.execute(query, parameters))

    def columns(self, table: str) -> set[str]:
        return {name for (name,) in self.rows("SELECT name FROM pragma_table_info(?)", table)}

    def saver(self) -> "BaseCheckpointSaver[str]":
        saver = self._module.SqliteSaver(self._connection, serde=OpaqueSerializer())
        # It would do this at its first read, and so end a snapshot. On this connection it can change nothing.
        saver.setup()
        return cast("BaseCheckpointSaver[str]", saver)


def open_database(source: str) -> Database:
    """Open a PostgreSQL URL, a SQLite URL or a SQLite file. A URL may name a driver, as SQLAlchemy's do."""
    if (url := _URL.fullmatch(source)) is None:
        return _Sqlite(Path(source).expanduser())
    if url[1] in ("postgresql", "postgres"):
        return _PostgreSql(f"postgresql://{url[2]}")
    if url[1] == "sqlite":
        return _Sqlite(Path(url[2].removeprefix("/")))
    raise ConfigError(f"the source is neither PostgreSQL nor SQLite; {_FORMS}")


def _require(module: str, packages: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"reading this source needs `pip install {packages}`") from None


def _keep_journal_mode(action: int, name: str | None, *_: object) -> int:
    """The saver sets the journal's mode as it sets itself up, which fails on a read-only file that has another."""
    return sqlite3.SQLITE_IGNORE if (action, name) == (sqlite3.SQLITE_PRAGMA, "journal_mode") else sqlite3.SQLITE_OK
