"""The Alembic revisions that make and change the observer's tables."""
