"""What the two stores hold beyond what a service has with no session at all."""

from sqlalchemy import MetaData, func, select

from tests.support.sql import connected

_OWN_KEYS = (b"}:version", b"}:stage", b"}:checked", b"}:counters", b"}:feed", b"}:clock", b"}:changed", b"}:directory")
_OWN_TABLES = ("_partitions", "_version")


def keys_left(client):
    """The keys, and the fields of the directories."""
    fields = [field for name in client.keys("*:directory") for field in client.hkeys(name)]
    keys = [key for key in client.keys("*") if not key.endswith(_OWN_KEYS)]
    return keys + [field for field in fields if field not in (b"issued", b"confirmed")]


def rows_left(database_url):
    """The number of rows in each table that has any."""
    with connected(database_url) as connection:
        (tables := MetaData()).reflect(connection)
        counts = {name: connection.scalar(select(func.count()).select_from(one)) for name, one in tables.tables.items()}
    assert counts
    return {name: count for name, count in counts.items() if count and not name.endswith(_OWN_TABLES)}
