"""Makes the tables of traces and usage."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, PrimaryKeyConstraint

revision = "format_2"
down_revision = None


def upgrade() -> None:
    cursors = op.create_table(
        "stepwell_observer_cursors",
        Column("partition", Integer, primary_key=True, autoincrement=False),
        Column("stored", LargeBinary, nullable=False),
        Column("counted", LargeBinary, nullable=False),
    )
    op.bulk_insert(cursors, [{"partition": partition, "stored": b"", "counted": b""} for partition in range(256)])
    op.create_table(
        "stepwell_observer_records",
        Column("session_key", LargeBinary, primary_key=True),
        Column("run_id", LargeBinary, primary_key=True),
        Column("feed_cursor", LargeBinary, primary_key=True),
        Column("first_position", Integer, primary_key=True),
        Column("record_count", Integer, nullable=False),
        Column("stored_at", BigInteger, nullable=False, index=True),
        Column("pack", LargeBinary, nullable=False),
    )
    op.create_table(
        "stepwell_observer_content",
        Column("session_key", LargeBinary, primary_key=True),
        Column("bucket", BigInteger, primary_key=True, index=True),
        Column("id", LargeBinary, primary_key=True),
        Column("refs", LargeBinary, nullable=False),
        Column("pack", LargeBinary, nullable=False),
    )
    _create_rollup("stepwell_observer_day_usage", primary_key=("tenant", "day", "id"))
    _create_rollup("stepwell_observer_session_usage", "session", "run", primary_key=("tenant", "session", "id"))


def _create_rollup(name: str, *keys: str, primary_key: tuple[str, ...]) -> None:
    counters = (
        *("model_calls", "tool_calls", "input_tokens", "cached_tokens", "output_tokens", "total_tokens"),
        *("estimated_calls", "unpriced_calls", "nanos"),
    )
    op.create_table(
        name,
        Column("id", LargeBinary, nullable=False),
        Column("user_key", LargeBinary, nullable=False, index=True),
        Column("day", Integer, nullable=False, index=True),
        *(Column(key, LargeBinary, nullable=False) for key in ("tenant", *keys, "user", "agent", "model", "tool")),
        *(Column(counter, BigInteger, nullable=False) for counter in counters),
        PrimaryKeyConstraint(*primary_key),
    )
