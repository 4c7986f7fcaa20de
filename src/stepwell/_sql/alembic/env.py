"""Alembic runs this to apply revisions, on the connection that `schema.py` has opened."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
