"""What `stepwell dev` and the services that it runs tell each other."""

import signal

MIGRATION_EVENT = "migrating stored data"
"""What a service logs of a migration's progress, and `stepwell dev` watches for."""
SERVING_EVENT = "stepwell.serving"
"""The audit event that a service raises once it has loaded the project."""
RETIRE_SIGNAL = signal.SIGUSR2
"""How `stepwell dev` tells a service that another process has taken its place."""
