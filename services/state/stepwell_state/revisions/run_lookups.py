"""Indexes runs by their short ids, and by the time from which they count as stalled."""

import msgpack
import sqlalchemy as sa
from alembic import op

revision = "run_lookups"
down_revision = "format_2"

_TABLE = "stepwell_state_runs"
_QUEUED, _OVERDUE = 1, 6


def upgrade() -> None:
    op.add_column(_TABLE, sa.Column("short_id", sa.BigInteger(), nullable=True))
    op.add_column(_TABLE, sa.Column("stalled_us", sa.BigInteger(), nullable=True))
    runs = sa.table(_TABLE, *map(sa.column, ("key", "view", "short_id", "stalled_us")))
    connection, batch = op.get_bind(), sa.select(runs.c.key, runs.c.view).order_by(runs.c.key).limit(2000)
    after = b""
    while rows := connection.execute(batch.where(runs.c.key > after)).all():
        values = [{"its_key": row.key, **_columns_of(row.view)} for row in rows]
        connection.execute(runs.update().where(runs.c.key == sa.bindparam("its_key")), values)
        after = rows[-1].key
    op.create_index("stepwell_state_runs_by_short_id", _TABLE, ["tenant", "short_id", "created_us"])
    is_set = sa.text("stalled_us IS NOT NULL")
    columns = ["tenant", "state", "stalled_us"]
    op.create_index("stepwell_state_runs_by_stall", _TABLE, columns, postgresql_where=is_set, sqlite_where=is_set)


def _columns_of(packed: bytes) -> dict[str, int | None]:
    view = msgpack.unpackb(packed, raw=True)
    record = view[b"record"]
    stalled_us = record[b"updated"] if record.get(b"activity") == _OVERDUE else None
    if record[b"state"] == _QUEUED:
        stalled_us = max(record[b"updated"], int(record.get(b"start", 0))) + 60 * 10**6
    return {"short_id": int(view[b"id"][:8], 16), "stalled_us": stalled_us}
