import importlib

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect

from stepwell._sql.schema import upgrade_schema
from tests.support.sql import DATABASES, connected


@pytest.mark.parametrize("database_url", DATABASES, indirect=True)
@pytest.mark.parametrize("service", ["state", "toolgateway", "observer"])
def test_the_revisions_make_the_tables_that_the_queries_expect(database_url, service):
    metadata = importlib.import_module(f"stepwell_{service}.tables").METADATA
    with connected(database_url) as connection, connection.engine.connect() as other:
        upgrade_schema(other, service)
        context = MigrationContext.configure(connection, opts={"version_table": f"stepwell_{service}_version"})

        assert compare_metadata(context, metadata) == []
        # Alembic does not compare primary keys.
        for name, table in metadata.tables.items():
            assert (
                inspect(connection).get_pk_constraint(name)["constrained_columns"] == table.primary_key.columns.keys()
            )
