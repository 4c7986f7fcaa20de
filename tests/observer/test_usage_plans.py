"""SQLite keeps no statistics here, so the wording of a query must decide which index it reads."""

import pytest
from sqlalchemy import create_engine

from stepwell.v1.usage_pb2 import ListUsageRequest
from stepwell_observer.tables import METADATA
from stepwell_observer.usage import _page_query


@pytest.mark.parametrize("by", [["day", "user"], ["model"]])
@pytest.mark.parametrize("until", ["2030-01-01", "2030-01-30"])
@pytest.mark.parametrize("reverse", [False, True])
def test_one_users_usage_reads_no_other_users_rows(by, until, reverse):
    METADATA.create_all(engine := create_engine("sqlite://"))
    indexes = (index for table in METADATA.tables.values() if "user_key" in table.c for index in table.indexes)
    for index in sorted(indexes, key=lambda index: index.name, reverse=reverse):
        index.drop(engine)
        index.create(engine)
    query = _page_query(ListUsageRequest(since="2030-01-01", until=until, user_id="ann"), "acme", by).compile(engine)
    with engine.connect() as connection:
        values = tuple(query.params[name] for name in query.positiontup)
        plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}", values).all()
    engine.dispose()

    assert "(user_key=?)" in plan[0].detail
