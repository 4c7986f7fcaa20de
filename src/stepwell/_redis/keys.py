"""The keys that say which format a service's data has. Each service has its own, tagged "format"."""

from enum import StrEnum

FORMAT_TAG = "format"


class FormatKey(StrEnum):
    """Gives the format of each key, after its prefix."""

    VERSION = "version"
    """The format's number. It is raised before a migration begins, so that no earlier release starts on the data."""

    STAGE = "stage"
    """It is "new" in a Redis that began empty, and "ready" once the service has started with it and its database.
    Without it, the data has yet to be migrated."""

    MIGRATOR = "migrator"
    """The replica that holds the lease on the migration, until this expires."""
