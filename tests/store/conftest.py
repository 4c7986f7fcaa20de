import json
import uuid
from pathlib import Path

import pytest

from tests.support.deployments import InProcessDeployment
from tests.support.postgresql import PostgreSql
from tests.support.sql import sqlite_in

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"
INDEX = {"embed": "librarian.py:embed", "dims": 8, "fields": ["text"]}
reflects_vectors = pytest.mark.filterwarnings("ignore:Did not recognize type .*vector")


def deploy(index=None, ttl=None, **options):
    tables = {"STEPWELL_STORE__INDEX": index, "STEPWELL_STORE__TTL": ttl}
    return InProcessDeployment(CONFIG, env={name: json.dumps(one) for name, one in tables.items() if one}, **options)


@pytest.fixture(scope="package")
def pgvector():
    with PostgreSql(vectors=True) as server:
        # Off the search path, as some hosts have it.
        server.execute("CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions")
        yield server


@pytest.fixture
def database_url(request, tmp_path):
    """An empty database that can compare vectors."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield sqlite_in(tmp_path)
    else:
        with request.getfixturevalue("pgvector").empty_schema() as url:
            yield url


@pytest.fixture
def label():
    return uuid.uuid4().hex


@pytest.fixture
def clock(monkeypatch):
    """`clock(minutes)` moves the time forward, as the store of a state service in this process sees it."""
    from stepwell_state import store, store_rows

    real, ahead = store_rows.now_us, []
    for module in (store, store_rows):
        monkeypatch.setattr(module, "now_us", lambda: real() + int(sum(ahead) * 60e6))
    return ahead.append
