"""Makes the engine that a `database_url` names. All that differs between the two kinds of connection is here."""

import re
import sqlite3
import time
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, create_engine

from stepwell._config.extras import require_extra
from stepwell.errors import ConfigError

POOL_SIZE = 8

_URL = re.compile(r"(?P<kind>postgres(?:ql)?|sqlite)(?:\+\w+)?://(?P<rest>.*)", re.IGNORECASE)
_FORMS = "write postgresql://user:password@host:5432/name, or sqlite:///file"
_POSTGRESQL_DEFAULTS = {
    "application_name": "stepwell",
    "connect_timeout": 5,
    # Without these, a connection to a host that has vanished would hold its thread for hours.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
_SQLITE_BUSY_SECONDS = 30
# A failed statement's parameters hold conversations, and must not reach a log.
_POOL: dict[str, Any] = {"pool_size": POOL_SIZE, "max_overflow": 0, "hide_parameters": True}


class SqlEngine(NamedTuple):
    """Holds an engine, and a name for its database that has no credentials."""

    engine: Engine
    location: str


def make_engine(url: str, root: Path) -> SqlEngine:
    """Return an engine that has yet to connect. A relative path to a SQLite file starts at `root`."""
    if not (match := _URL.fullmatch(url.strip())):
        raise ConfigError(f"database_url is malformed; {_FORMS}")
    if match["kind"].lower() != "sqlite":
        return _postgresql(f"postgresql://{match['rest']}")
    if not match["rest"].startswith("/") or match["rest"] in ("/", "/:memory:"):
        raise ConfigError("database_url names no SQLite file; write sqlite:///relative/file, or sqlite:////full/file")
    return _sqlite(root / match["rest"][1:])


def begin_writing(connection: Connection) -> None:
    """Open a transaction that will write."""
    if connection.dialect.name == "sqlite":
        # One that began by reading would fail, and not wait, if another process had written meanwhile.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        # A frozen replica must not keep its locks.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '20s'")


def _postgresql(url: str) -> SqlEngine:
    require_extra("postgres", "PostgreSQL")
    import psycopg

    try:
        options = _POSTGRESQL_DEFAULTS | psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        # Its message can quote the password.
        raise ConfigError(f"database_url is malformed; {_FORMS}, and percent-encode the password") from None
    # An @ in a password leaves the rest of the password in the host.
    if "@" in str(options.get("host", "")) or "@" in str(options.get("dbname", "")):
        raise ConfigError("database_url has a character that must be percent-encoded, such as @ or / in its password")
    engine = create_engine("postgresql+psycopg://", connect_args=options, pool_pre_ping=True, **_POOL)
    host, port, name = options.get("host", ""), options.get("port", 5432), options.get("dbname", "")
    return SqlEngine(engine, f"postgresql://{host}:{port}/{name}")


def _sqlite(file: Path) -> SqlEngine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(file, _SQLITE_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        _use_wal(connection)
        # Redis frees a session as soon as its copy is committed, so a commit must survive a power cut. What is
        # deleted is overwritten, so that an erased conversation does not stay in the file.
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        return connection

    return SqlEngine(create_engine(f"sqlite:///{file.name}", creator=connect, **_POOL), str(file))


def _use_wal(connection: sqlite3.Connection) -> None:
    """The services open a new file side by side, and SQLite does not wait for its lock when it changes this mode."""
    deadline = time.monotonic() + _SQLITE_BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").close()
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
