"""Every table of the state service. A session's key is that of its `SessionName`, and times are in microseconds."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, LargeBinary, MetaData, SmallInteger, Table, text

from stepwell._archive.tables import ArchiveTables
from stepwell._sql.columns import SMALL_ROWS, Utf8

METADATA = MetaData()
ARCHIVE = ArchiveTables(METADATA, "state")


def _sparse_index(name: str, column: str, *columns: str) -> Index:
    """Index only the rows in which a column is set."""
    is_set = text(f"{column} IS NOT NULL")
    return Index(name, *(columns or [column]), postgresql_where=is_set, sqlite_where=is_set)


SESSIONS = Table(
    "stepwell_state_sessions",
    METADATA,
    Column("key", LargeBinary, primary_key=True),
    Column("tenant", Utf8, nullable=False),
    Column("id", Utf8, nullable=False),
    Column("user_id", Utf8),
    Column("agent", Utf8, nullable=False),
    Column("status", SmallInteger, nullable=False),
    Column("created_us", BigInteger, nullable=False),
    Column("updated_us", BigInteger, nullable=False),
    Column("idle_us", BigInteger),
    Column("discard_us", BigInteger),
    Column("expire_us", BigInteger),
    Column("prune_us", BigInteger),
    Column("generation", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("attribute_terms", LargeBinary, nullable=False),
    Column("value_terms", LargeBinary, nullable=False),
    Column("view", LargeBinary, nullable=False),
    Index("stepwell_state_sessions_by_creation", "tenant", "created_us"),
    Index("stepwell_state_sessions_by_update", "tenant", "updated_us"),
    Index("stepwell_state_sessions_by_id", "tenant", "id"),
    Index("stepwell_state_sessions_by_status", "tenant", "status", "created_us"),
    _sparse_index("stepwell_state_sessions_by_user", "user_id", "tenant", "user_id", "created_us"),
    _sparse_index("stepwell_state_sessions_by_idleness", "idle_us"),
    _sparse_index("stepwell_state_sessions_by_discard", "discard_us"),
    _sparse_index("stepwell_state_sessions_by_expiry", "expire_us"),
    _sparse_index("stepwell_state_sessions_by_pruning", "prune_us"),
)
"""The index of sessions, live and archived. `view` is as `describe_session` in `lua/lib/sessions.lua` packs it."""

TERMS = Table(
    "stepwell_state_terms",
    METADATA,
    Column("term", BigInteger, primary_key=True),
    Column("created_us", BigInteger, primary_key=True),
    Column("session", LargeBinary, primary_key=True),
    sqlite_with_rowid=False,
    info={SMALL_ROWS: True},
)
"""The sessions that have each term of `stepwell._wire.search`, in the order of their creation."""

RUNS = Table(
    "stepwell_state_runs",
    METADATA,
    Column("key", LargeBinary, primary_key=True),
    Column("tenant", Utf8, nullable=False),
    Column("session", LargeBinary, nullable=False),
    Column("user_id", Utf8),
    Column("agent", Utf8, nullable=False),
    Column("state", SmallInteger, nullable=False),
    Column("reason", SmallInteger),
    Column("created_us", BigInteger, nullable=False),
    Column("version", Utf8),
    Column("usd", Double),
    Column("running_us", BigInteger),
    Column("short_id", BigInteger),
    Column("stalled_us", BigInteger),
    Column("view", LargeBinary, nullable=False),
    Index("stepwell_state_runs_by_creation", "tenant", "created_us"),
    Index("stepwell_state_runs_by_session", "session", "created_us"),
    Index("stepwell_state_runs_by_state", "tenant", "state", "created_us"),
    Index("stepwell_state_runs_by_agent", "tenant", "agent", "created_us"),
    Index("stepwell_state_runs_by_short_id", "tenant", "short_id", "created_us"),
    _sparse_index("stepwell_state_runs_by_stall", "stalled_us", "tenant", "state", "stalled_us"),
    _sparse_index("stepwell_state_runs_by_user", "user_id", "tenant", "user_id", "created_us"),
    _sparse_index("stepwell_state_runs_by_reason", "reason", "tenant", "reason", "created_us"),
    _sparse_index("stepwell_state_runs_by_version", "version", "tenant", "version", "created_us"),
    _sparse_index("stepwell_state_runs_of_all_tenants", "version", "state", "created_us"),
)
"""The index of runs, by a digest of tenant and id. `view` is as `describe_run` in `lua/lib/records.lua` packs it.
`stalled_us` is the time from which a queued or overdue run counts as stalled."""

RUN_TOOLS = Table(
    "stepwell_state_run_tools",
    METADATA,
    Column("term", BigInteger, primary_key=True),
    Column("created_us", BigInteger, primary_key=True),
    Column("run", LargeBinary, primary_key=True),
    Column("session", LargeBinary, nullable=False),
    Index("stepwell_state_run_tools_by_session", "session", "term"),
    sqlite_with_rowid=False,
    info={SMALL_ROWS: True},
)
"""The runs that have called each tool, by a term of tenant and tool, in the order of their creation."""

ASSISTANTS = Table(
    "stepwell_state_assistants",
    METADATA,
    Column("key", LargeBinary, primary_key=True),
    Column("tenant", Utf8, nullable=False),
    Column("id", Utf8, nullable=False),
    Column("user_id", Utf8, nullable=False),
    Column("agent", Utf8, nullable=False),
    Column("name", Utf8, nullable=False),
    Column("created_us", BigInteger, nullable=False),
    Column("updated_us", BigInteger, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Index("stepwell_state_assistants_by_creation", "tenant", "created_us"),
    Index("stepwell_state_assistants_by_name", "tenant", "name"),
    Index("stepwell_state_assistants_by_user", "tenant", "user_id"),
)
"""Each assistant's current version, as a StoredAssistant, by a digest of tenant and id. `name` is case-folded."""

ASSISTANT_VERSIONS = Table(
    "stepwell_state_assistant_versions",
    METADATA,
    Column("key", LargeBinary, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)
"""Each version of an assistant, as it was when it was made."""

ASSISTANT_TERMS = Table(
    "stepwell_state_assistant_terms",
    METADATA,
    Column("term", BigInteger, primary_key=True),
    Column("key", LargeBinary, primary_key=True),
    Index("stepwell_state_assistant_terms_by_key", "key"),
    sqlite_with_rowid=False,
    info={SMALL_ROWS: True},
)
"""The assistants whose current metadata has each term of `stepwell._wire.search`."""

STORE_ITEMS = Table(
    "stepwell_state_store_items",
    METADATA,
    Column("key", LargeBinary, primary_key=True),
    Column("head", LargeBinary, nullable=False),
    Column("tail", LargeBinary, nullable=False),
    Column("created_us", BigInteger, nullable=False),
    Column("updated_us", BigInteger, nullable=False),
    Column("value", Utf8, nullable=False),
    Column("ttl_us", BigInteger),
    Column("expires_us", BigInteger),
    Column("fields", Utf8),
    Column("indexed", BigInteger),
    Index("stepwell_state_store_items_by_path", "head"),
    _sparse_index("stepwell_state_store_items_by_expiry", "expires_us"),
)
"""The long-term store. `store_rows.py` describes the first three columns. `indexed` is the id of a VectorIndex."""

STORE_VECTORS = Table(
    "stepwell_state_store_vectors",
    METADATA,
    Column("item", LargeBinary, primary_key=True),
    Column("number", SmallInteger, primary_key=True),
    Column("model", BigInteger, nullable=False),
    Column("embedding", LargeBinary, nullable=False),
)
"""A vector for each embedded text of an item. `store_vectors.py` changes the last column's type on PostgreSQL."""

CRONS = Table(
    "stepwell_state_crons",
    METADATA,
    Column("tenant", Utf8, primary_key=True),
    Column("id", Utf8, primary_key=True),
    Column("user_id", Utf8, nullable=False),
    Column("creator", Utf8, nullable=False),
    Column("owner", Utf8, nullable=False),
    Column("agent", Utf8, nullable=False),
    Column("assistant_id", Utf8, nullable=False),
    Column("session_id", Utf8),
    Column("enabled", Boolean, nullable=False),
    Column("created_us", BigInteger, nullable=False),
    Column("updated_us", BigInteger, nullable=False),
    Column("next_us", BigInteger),
    Column("end_us", BigInteger),
    Column("due_us", BigInteger),
    Column("record", LargeBinary, nullable=False),
    Index("stepwell_state_crons_by_creation", "tenant", "created_us"),
    Index("stepwell_state_crons_by_user", "tenant", "user_id"),
    _sparse_index("stepwell_state_crons_by_due_time", "due_us"),
)
"""The crons. `record` is a `CronRecord`, of which the other columns are copies."""
