"""How a service meets its database."""

import sqlite3
import threading

import pytest
from sqlalchemy import text

from stepwell._sql.engines import make_engine
from stepwell.errors import ConfigError
from tests.support.redis import free_port
from tests.support.sql import DATABASES, connected


@pytest.mark.parametrize("service", ["state", "toolgateway", "observer"])
async def test_a_service_says_that_it_needs_a_database(serve, standalone_url, service):
    with pytest.raises(ConfigError, match="set database_url"):
        await serve(service, redis_url=standalone_url, database_url=None)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (
            f"postgresql://user:hunter2@127.0.0.1:{free_port()}/name",
            "cannot use the database at postgresql://127.0.0.1:",
        ),
        ("postgresql://user:hun@hunter2@127.0.0.1/name", "percent-encoded"),
        ("postgresql://user:hunter2%zz@127.0.0.1/name", "malformed"),
        ("mysql://user:hunter2@127.0.0.1/name", "malformed"),
        ("sqlite://", "names no SQLite file"),
        ("sqlite:////no/such/folder/file", "cannot use the database at /no/such/folder/file"),
    ],
    ids=["absent", "at sign", "percent", "mysql", "memory", "folder"],
)
async def test_a_wrong_url_stops_a_first_start_and_shows_no_password(serve, redis_url, url, cause):
    for _ in range(2):
        with pytest.raises(ConfigError, match=cause) as caught:
            await serve("state", redis_url=redis_url, database_url=url)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["postgres", " PostgreSQL", "postgresql+asyncpg"])
def test_the_usual_spellings_name_the_same_database(tmp_path, scheme):
    assert make_engine(f"{scheme}://u:p@host:1/name\r\n", tmp_path).location == "postgresql://host:1/name"


@pytest.mark.parametrize("database_url", DATABASES, indirect=True)
async def test_the_tables_of_a_later_release_are_refused(serve, standalone_url, database_url):
    await serve("state", redis_url=standalone_url)
    with connected(database_url) as connection:
        connection.execute(text("UPDATE stepwell_state_version SET version_num = 'format_9'"))

    with pytest.raises(ConfigError, match="upgrade Stepwell"):
        await serve("state", redis_url=standalone_url)


def test_a_new_sqlite_file_opens_while_another_service_is_opening_it(tmp_path):
    other = sqlite3.connect(tmp_path / "new.sqlite", isolation_level=None, check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    engine = make_engine("sqlite:///new.sqlite", tmp_path).engine
    (release := threading.Timer(0.2, other.close)).start()

    with engine.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    release.join()
    engine.dispose()
