"""A service's way into SQL: each transaction is a plain function, which runs on a thread of a small pool."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import structlog
from prometheus_client import Counter, Histogram
from sqlalchemy import Connection, Executable, Row, exc

from stepwell._config import Settings
from stepwell._sql.engines import POOL_SIZE, SqlEngine, begin_writing, make_engine
from stepwell._sql.schema import upgrade_schema
from stepwell.errors import ConfigError, Unavailable

log = structlog.get_logger()
T = TypeVar("T")

_SECONDS = Histogram(
    "stepwell_sql_seconds",
    "How long a query or a transaction took, with its wait for a connection.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
)
_FAILURES = Counter("stepwell_sql_failures", "Queries and transactions that failed because the database was away.")

TIMEOUT_SECONDS = 8.0
"""This is less than a caller's own timeout, so that the caller is told the cause."""
_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, TimeoutError)


class SqlOwner(Protocol):
    """Describes the process that a database belongs to, which closes its connections."""

    settings: Settings
    resources: contextlib.AsyncExitStack


class SqlDatabase:
    """Runs one service's queries and transactions. Each raises Unavailable while the database is away."""

    def __init__(self, engine: SqlEngine, service: str) -> None:
        self.location = engine.location
        self._engine = engine.engine
        self._reader = engine.engine
        if self._engine.dialect.name == "postgresql":
            self._reader = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self._service = service
        self._threads = ThreadPoolExecutor(POOL_SIZE, "sql")
        self._has_schema = False
        self._upgrading = threading.Lock()

    @classmethod
    async def open(cls, host: SqlOwner, service: str, *, required: bool = True) -> "SqlDatabase":
        """Connect, and bring the service's tables up to date.

        Unless it is `required` now, a database that is away gets its turn at the first query. So a service that is
        restarted in an outage still serves what is in Redis.
        """
        if not (url := host.settings.database_url):
            raise ConfigError(
                f"the {service} service keeps history in SQL; set database_url, or STEPWELL_DATABASE_URL, to "
                "postgresql://user:password@host/name or, on a single machine, to sqlite:///file"
            )
        database = cls(make_engine(url.get_secret_value(), host.settings.root), service)
        host.resources.callback(database.close)
        try:
            await database.read(lambda _: None, timeout=None if required else TIMEOUT_SECONDS)
        except Unavailable as error:
            if required:
                raise ConfigError(f"{error}; start it, or correct STEPWELL_DATABASE_URL") from None
            log.warning("starting without the database", error=str(error))
        except exc.DatabaseError as error:
            raise ConfigError(f"cannot make tables in {database.location}: {_describe(error)}") from None
        return database

    async def fetch(self, query: Executable) -> Sequence[Row[*tuple[Any, ...]]]:
        return await self.read(lambda connection: connection.execute(query).all())

    async def read(self, work: Callable[[Connection], T], *, timeout: float | None = TIMEOUT_SECONDS) -> T:
        """Run queries, each of which sees what was committed before it."""

        def run() -> T:
            with self._reader.connect() as connection:
                return work(connection)

        return await self._on_a_thread(run, timeout)

    async def write(self, work: Callable[[Connection], T], *, timeout: float | None = TIMEOUT_SECONDS) -> T:
        """Run a transaction. After an error it may or may not have been committed, so it must be safe to repeat."""
        given_up = threading.Event()

        def run() -> T:
            with self._engine.connect() as connection:
                begin_writing(connection)
                result = work(connection)
                # Its caller may have repeated it by now, and gone on to later writes that this would undo.
                if not given_up.is_set():
                    connection.commit()
                return result

        try:
            return await self._on_a_thread(run, timeout)
        finally:
            given_up.set()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    async def _on_a_thread(self, run: Callable[[], T], timeout: float | None) -> T:
        def with_schema() -> T:
            with self._upgrading:
                if not self._has_schema:
                    with self._engine.connect() as connection:
                        upgrade_schema(connection, self._service)
                    self._has_schema = True
            return run()

        try:
            with _SECONDS.time():
                async with asyncio.timeout(timeout):
                    return await asyncio.wrap_future(self._threads.submit(with_schema))
        except _OUTAGES as error:
            _FAILURES.inc()
            raise Unavailable(f"cannot use the database at {self.location}: {_describe(error)}") from None


def _describe(error: Exception) -> str:
    return str(error.orig).partition("\n")[0] if isinstance(error, exc.DBAPIError) else "it did not answer in time"
