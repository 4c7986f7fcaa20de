"""The table of the store's vectors. All that differs between pgvector and sqlite-vec is here.

Every database has the table, so that items can be replaced and erased with no extension. Its `embedding` is made as
plain bytes, which is what sqlite-vec reads. On PostgreSQL it becomes a `vector` before the first one is written.

Vectors have a length of 1, so their inner product is their cosine similarity.
"""

import asyncio
import functools
import operator
import sqlite3
from abc import ABC, abstractmethod
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, cast

import orjson
import structlog
from sqlalchemy import ColumnElement, Connection, Float, bindparam, delete, exc, func, literal_column, select, text
from sqlalchemy.types import NullType, UserDefinedType

from stepwell._config.extras import require_extra
from stepwell._sql.database import SqlDatabase
from stepwell.errors import ConfigError, InvalidArgument, Unavailable
from stepwell.v1.store_pb2 import VectorIndex
from stepwell_state.tables import STORE_VECTORS

log = structlog.get_logger()

_LEAST_PGVECTOR = (0, 8)
"""From this release on, a scan of an index goes on until it has enough rows that pass a query's conditions."""
_MAX_HNSW_DIMS = 4000
_LOCK = int.from_bytes(b"stepvect")
_VECTORS = STORE_VECTORS.c
_DELETE = delete(STORE_VECTORS).where(_VECTORS.item.in_(bindparam("items", expanding=True)))
_QUERY = bindparam("query", type_=NullType())
_EXTENSION = text(
    "SELECT CAST(CAST(extnamespace AS regnamespace) AS text), extversion FROM pg_extension WHERE extname = 'vector'"
)


class _NamedType(UserDefinedType[Any]):
    """Names a type of an extension, whose values go to the driver as they are."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        return self.name


class VectorColumn(ABC):
    """Writes the vectors of one model, and compares them with the parameter `query`."""

    similarity: ColumnElement[float]
    hnsw_distance: ColumnElement[float] | None = None
    """What to order by to use the model's index of nearest neighbours, if it has one."""

    def __init__(self, index: VectorIndex) -> None:
        self._model = index.model
        self._size = 4 * index.dims
        # A literal, or a prepared statement could not use the model's partial index.
        self.is_of_model = _VECTORS.model == literal_column(str(index.model))
        self._insert = STORE_VECTORS.insert().values(embedding=bindparam("vector", type_=_NamedType("vector")))

    def insert(self, connection: Connection, vectors: Mapping[bytes, Sequence[bytes]]) -> None:
        rows = [
            {"item": item, "number": number, "model": self._model, "vector": self.encode(vector)}
            for item, its in vectors.items()
            for number, vector in enumerate(its)
        ]
        if rows:
            connection.execute(self._insert, rows)

    def encode(self, vector: bytes) -> bytes | str:
        if len(vector) != self._size:
            raise InvalidArgument(f"a vector has {len(vector)} bytes, and its index's dims need {self._size}")
        return vector

    @abstractmethod
    def load(self, connection: Connection) -> None:
        """Make a connection able to compare vectors."""

    @abstractmethod
    def position(self, part: ColumnElement[Any], whole: ColumnElement[Any]) -> ColumnElement[int]:
        """Give the place of some bytes in others, from 1, or else 0."""


class VectorTable:
    """Prepares the database for each model's vectors, once."""

    def __init__(self, sql: SqlDatabase) -> None:
        self._sql = sql
        self._columns: dict[int, VectorColumn] = {}
        self._preparing = asyncio.Lock()

    async def check(self) -> None:
        """Raises ConfigError if the database cannot compare vectors. One that is away is checked at its first use."""
        try:
            await self._sql.write(_enable)
        except Unavailable as error:
            log.warning("cannot check yet that the database can compare vectors", error=str(error))

    async def prepare(self, index: VectorIndex) -> VectorColumn:
        def write(connection: Connection) -> VectorColumn:
            if (schema := _enable(connection)) is None:
                return _SqliteColumn(index)
            (column := _PgvectorColumn(index, schema)).create_index(connection)
            return column

        if index.model not in self._columns:
            async with self._preparing:
                if index.model not in self._columns:
                    self._columns[index.model] = await self._sql.write(write, timeout=None)
        return self._columns[index.model]


def delete_vectors(connection: Connection, items: Sequence[bytes]) -> None:
    connection.execute(_DELETE, {"items": items})


class _SqliteColumn(VectorColumn):
    """Compares a query with every vector that it is asked to. SQLite has no index of them."""

    # The distance from a vector of zeros is NULL.
    similarity = func.coalesce(1 - func.vec_distance_cosine(_VECTORS.embedding, _QUERY, type_=Float), 0.0)

    def load(self, connection: Connection) -> None:
        _add_cosine_distance(connection)

    def position(self, part: ColumnElement[Any], whole: ColumnElement[Any]) -> ColumnElement[int]:
        return func.instr(whole, part)


class _PgvectorColumn(VectorColumn):
    """Compares vectors through pgvector, whose names are in `schema`, which need not be on the search path."""

    def __init__(self, index: VectorIndex, schema: str) -> None:
        super().__init__(index)
        self._schema, self._half = schema, f"{schema}.halfvec({index.dims})"
        self.similarity = -self._distance(_VECTORS.embedding, f"{schema}.vector")
        if index.dims <= _MAX_HNSW_DIMS:
            # Half precision halves the index. It only picks the candidates, whose scores are then exact.
            self.hnsw_distance = self._distance(_VECTORS.embedding.cast(_NamedType(self._half)), self._half)

    def create_index(self, connection: Connection) -> None:
        name = f"{STORE_VECTORS.name}_{self._model:x}"
        # IF NOT EXISTS would first wait for a lock on the table.
        if self.hnsw_distance is not None and not connection.scalar(select(func.to_regclass(name))):
            connection.exec_driver_sql(
                f"CREATE INDEX {name} ON {STORE_VECTORS.name} USING hnsw "
                f"((embedding::{self._half}) {self._schema}.halfvec_ip_ops) WHERE model = {self._model}"
            )

    def encode(self, vector: bytes) -> str:
        super().encode(vector)
        return orjson.dumps(array("f", vector).tolist()).decode()

    def load(self, connection: Connection) -> None:
        """PostgreSQL loads an extension by itself."""

    def position(self, part: ColumnElement[Any], whole: ColumnElement[Any]) -> ColumnElement[int]:
        return func.pg_catalog.position(whole, part)

    def _distance(self, stored: ColumnElement[Any], kind: str) -> ColumnElement[float]:
        # As a subquery, the query's text is parsed once, and not for each row.
        query = select(_QUERY.cast(_NamedType("text")).cast(_NamedType(kind))).scalar_subquery()
        return stored.op(f"OPERATOR({self._schema}.<#>)", return_type=Float)(query)


def _enable(connection: Connection) -> str | None:
    """Returns the schema of pgvector, or None on SQLite."""
    if connection.dialect.name == "sqlite":
        _add_cosine_distance(connection)
        return None
    # Replicas start side by side.
    connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
    schema, version = connection.execute(_EXTENSION).first() or _create_extension(connection)
    if tuple(map(int, version.split(".")[:2])) < _LEAST_PGVECTOR:
        raise ConfigError(
            f"store.index needs pgvector 0.8 or later, and the database has {version}; "
            "install a later one, and run ALTER EXTENSION vector UPDATE"
        )
    is_bytes = text(
        "SELECT atttypid = CAST('bytea' AS regtype) FROM pg_attribute "
        "WHERE attrelid = to_regclass(:table) AND attname = 'embedding'"
    )
    if connection.scalar(is_bytes, {"table": STORE_VECTORS.name}):
        connection.exec_driver_sql(f"ALTER TABLE {STORE_VECTORS.name} ALTER embedding TYPE {schema}.vector USING NULL")
    return str(schema)


def _create_extension(connection: Connection) -> Sequence[Any]:
    if not connection.scalar(text("SELECT true FROM pg_available_extensions WHERE name = 'vector'")):
        raise ConfigError(
            "store.index needs the extension pgvector, which this PostgreSQL server does not have; "
            "install pgvector 0.8 or later on it, or remove store.index"
        )
    try:
        connection.exec_driver_sql("CREATE EXTENSION vector")
    except exc.ProgrammingError:
        raise ConfigError(
            "store.index needs the extension pgvector, which this user may not create; "
            "have a superuser run CREATE EXTENSION vector in Stepwell's database"
        ) from None
    return connection.execute(_EXTENSION).one()


def _add_cosine_distance(connection: Connection) -> None:
    """Give a SQLite connection sqlite-vec's function, or else a slower one of the same name."""
    if connection.info.get("has_cosine_distance"):
        return
    driver = cast(sqlite3.Connection, connection.connection.driver_connection)
    try:
        _load_sqlite_vec(driver)
    except ConfigError as error:
        _warn_slow(str(error))
        driver.create_function("vec_distance_cosine", 2, _cosine_distance)
    connection.info["has_cosine_distance"] = True


def _load_sqlite_vec(driver: sqlite3.Connection) -> None:
    if not hasattr(driver, "enable_load_extension"):
        raise ConfigError(
            "sqlite-vec needs a Python that can load SQLite's extensions, and this one was built without that; "
            "those of uv, Homebrew, Debian and conda-forge can"
        )
    require_extra("vectors", "sqlite-vec")
    import sqlite_vec

    driver.enable_load_extension(True)
    try:
        sqlite_vec.load(driver)
    except sqlite3.Error as error:
        raise ConfigError(f"sqlite-vec did not load: {error}") from None
    finally:
        driver.enable_load_extension(False)


def _cosine_distance(one: bytes, other: bytes) -> float:
    product: float = sum(map(operator.mul, array("f", one), array("f", other)))
    return 1 - product


@functools.cache
def _warn_slow(cause: str) -> None:
    log.warning("the store compares vectors in Python, which is slow for thousands of items", cause=cause)
