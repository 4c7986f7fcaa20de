"""An empty database for each test."""

import contextlib
from pathlib import Path

import pytest

from stepwell._sql.engines import make_engine
from tests.support.postgresql import PostgreSql


def sqlite_in(folder):
    return f"sqlite:///{Path(folder).absolute()}/history.sqlite"


@contextlib.contextmanager
def connected(database_url):
    """Gives a connection of SQLAlchemy's, and commits at the end."""
    engine = make_engine(database_url, Path()).engine
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSql() as server:
        yield server


@pytest.fixture
def database_url(request, tmp_path_factory):
    """An empty database. A test that runs on each mode of Redis has SQLite with one, and PostgreSQL with the other.

    `pytest.mark.parametrize("database_url", DATABASES, indirect=True)` runs any other test on both.
    """
    chosen = getattr(getattr(request.node, "callspec", None), "params", {})
    if chosen.get("database_url") == "postgresql" or chosen.get("redis_url") == "cluster":
        with request.getfixturevalue("postgresql").empty_schema() as url:
            yield url
    else:
        yield sqlite_in(tmp_path_factory.mktemp("sqlite"))


DATABASES = ["sqlite", "postgresql"]
