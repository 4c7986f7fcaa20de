"""Every table of the observer. A change here needs a revision in `revisions/`."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, PrimaryKeyConstraint, Table

from stepwell._sql.columns import SMALL_ROWS, Compressed, Utf8

METADATA = MetaData()

COUNTERS = (
    *("model_calls", "tool_calls", "input_tokens", "cached_tokens", "output_tokens", "total_tokens"),
    *("estimated_calls", "unpriced_calls", "nanos"),
)

CURSORS = Table(
    "stepwell_observer_cursors",
    METADATA,
    Column("partition", Integer, primary_key=True, autoincrement=False),
    Column("stored", LargeBinary, nullable=False),
    Column("counted", LargeBinary, nullable=False),
    info={SMALL_ROWS: True},
)
"""For each partition, the cursors of the last feed entry that is in the traces, and of the last in the ledger. They
differ only after a migration. Every partition has its row from the start, since the row is also its lock."""

RECORDS = Table(
    "stepwell_observer_records",
    METADATA,
    Column("session_key", LargeBinary, primary_key=True),
    Column("run_id", Utf8, primary_key=True),
    Column("feed_cursor", LargeBinary, primary_key=True),
    Column("first_position", Integer, primary_key=True),
    Column("record_count", Integer, nullable=False),
    Column("stored_at", BigInteger, nullable=False, index=True),
    Column("pack", Compressed, nullable=False),
)
"""Packs of a run's consecutive TraceRecords. After a restore of Redis two packs can hold the same position, and then
the one with the later cursor counts. `stored_at` is in seconds since 1970."""

CONTENT = Table(
    "stepwell_observer_content",
    METADATA,
    Column("session_key", LargeBinary, primary_key=True),
    Column("bucket", BigInteger, primary_key=True, index=True),
    Column("id", LargeBinary, primary_key=True),
    Column("refs", LargeBinary, nullable=False),
    Column("pack", Compressed, nullable=False),
)
"""Packs of the blobs that a session's records share. `refs` joins their refs, in the pack's order, and `id` is its
hash. A bucket is named by the second at which it expires as a whole, or 0 if it has no such time."""


def _rollup(name: str, *keys: str, primary_key: tuple[str, ...], has_users: bool = True) -> Table:
    """Describe a table of sums. Names can be too long for an index, so `id` and `user_key` are digests of them."""
    return Table(
        name,
        METADATA,
        Column("id", LargeBinary, nullable=False),
        Column("user_key", LargeBinary, nullable=False, index=has_users),
        Column("day", Integer, nullable=False, index=True),
        *(Column(key, Utf8, nullable=False) for key in ("tenant", *keys, "user", "agent", "model", "tool")),
        *(Column(counter, BigInteger, nullable=False) for counter in COUNTERS),
        PrimaryKeyConstraint(*primary_key),
        info={SMALL_ROWS: True},
    )


DAY_USAGE = _rollup("stepwell_observer_day_usage", primary_key=("tenant", "day", "id"))
"""The ledger's sums by day, user, agent, model and tool. A day is a number of days since 1970, in UTC."""

AGENT_USAGE = _rollup("stepwell_observer_agent_usage", primary_key=("tenant", "day", "id"), has_users=False)
"""The same sums with no user, so that most reports take no longer for many users than for few."""

USER_USAGE = _rollup("stepwell_observer_user_usage", primary_key=("tenant", "day", "id"))
"""The same sums with no agent, model or tool. A user has one row a day, so an index can rank a day's users."""
Index("stepwell_observer_user_usage_by_cost", *USER_USAGE.c["tenant", "day", "nanos", "total_tokens"])

SESSION_USAGE = _rollup("stepwell_observer_session_usage", "session", "run", primary_key=("tenant", "session", "id"))
"""The same sums by session and run too. They are deleted with their session."""
