import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect

from stepwell._sql.schema import upgrade_schema
from stepwell_observer.tables import METADATA
from tests.support.sql import DATABASES, connected


@pytest.mark.parametrize("database_url", DATABASES, indirect=True)
def test_the_revisions_make_the_tables_that_the_queries_expect(database_url):
    with connected(database_url) as connection, connection.engine.connect() as other:
        upgrade_schema(other, "observer")
        context = MigrationContext.configure(connection, opts={"version_table": "stepwell_observer_version"})

        assert compare_metadata(context, METADATA) == []
        # Alembic does not compare primary keys.
        for name, table in METADATA.tables.items():
            assert (
                inspect(connection).get_pk_constraint(name)["constrained_columns"] == table.primary_key.columns.keys()
            )
