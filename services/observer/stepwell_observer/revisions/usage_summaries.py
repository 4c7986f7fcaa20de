"""Makes the two summaries of the usage by day, and fills them from it."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from stepwell._sql.columns import batches
from stepwell._wire.ids import digest

revision = "usage_summaries"
down_revision = "format_2"

_NAMES = ("user", "agent", "model", "tool")
_COUNTERS = (
    *("model_calls", "tool_calls", "input_tokens", "cached_tokens", "output_tokens", "total_tokens"),
    *("estimated_calls", "unpriced_calls", "nanos"),
)


def upgrade() -> None:
    _create_summary("stepwell_observer_agent_usage", ("agent", "model", "tool"))
    _create_summary(users := "stepwell_observer_user_usage", ("user",))
    op.create_index(f"{users}_by_cost", users, ["tenant", "day", "nanos", "total_tokens"])


def _create_summary(name: str, kept: tuple[str, ...]) -> None:
    summary = op.create_table(
        name,
        sa.Column("id", sa.LargeBinary, nullable=False),
        sa.Column("user_key", sa.LargeBinary, nullable=False, index="user" in kept),
        sa.Column("day", sa.Integer, nullable=False, index=True),
        *(sa.Column(key, sa.LargeBinary, nullable=False) for key in ("tenant", *_NAMES)),
        *(sa.Column(counter, sa.BigInteger, nullable=False) for counter in _COUNTERS),
        sa.PrimaryKeyConstraint("tenant", "day", "id"),
    )
    days = sa.table("stepwell_observer_day_usage", *map(sa.column, ("tenant", "day", *_NAMES, *_COUNTERS))).c
    keys = [days[key] for key in ("tenant", "day", *kept)]
    sums = (sa.cast(sa.func.sum(days[counter]), sa.BigInteger).label(counter) for counter in _COUNTERS)
    for found in batches(op.get_bind().execute(sa.select(*keys, *sums).group_by(*keys)).all()):
        rows: list[dict[str, Any]] = [dict.fromkeys(_NAMES, b"") | row._asdict() for row in found]
        for row in rows:
            tenant, names = row["tenant"].decode(), [row[key].decode() for key in _NAMES]
            row["id"], row["user_key"] = digest(tenant, row["day"], *names, "", ""), digest(tenant, names[0])
        op.bulk_insert(summary, rows)
