"""Brings a service's tables up to date, with the Alembic revisions in its folder `revisions/`."""

from importlib import resources

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from stepwell._sql.engines import begin_writing
from stepwell.errors import ConfigError

_LOCK = int.from_bytes(b"stepwell")


def upgrade_schema(connection: Connection, service: str) -> None:
    """Apply the revisions that the database lacks, in one transaction. Raises ConfigError if it has a later one."""
    config = Config(attributes={"connection": connection, "version_table": f"stepwell_{service}_version"})
    folders = {
        "script_location": resources.files(__package__) / "alembic",
        "version_locations": resources.files(f"stepwell_{service}") / "revisions",
    }
    for name, folder in folders.items():
        config.set_main_option(name, str(folder).replace("%", "%%"))
    for name in ("path_separator", "version_path_separator"):
        config.set_main_option(name, "os")
    known = [one.revision for one in ScriptDirectory.from_config(config).walk_revisions()]
    stored = MigrationContext.configure(connection, opts=dict(config.attributes)).get_current_revision()
    connection.rollback()
    if stored and stored not in known:
        raise ConfigError(f"the database's tables are at revision {stored!r}, of a later release; upgrade Stepwell")
    if stored != known[0]:
        begin_writing(connection)
        if connection.dialect.name == "postgresql":
            # Replicas start side by side.
            connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
        command.upgrade(config, "head")
        connection.commit()
