"""Makes the tables of format 2, which is the first to have any."""

import sqlalchemy as sa
from alembic import op

revision = "format_2"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "stepwell_state_assistant_terms",
        sa.Column("term", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("term", "key"),
        info={"small_rows": True},
        sqlite_with_rowid=False,
    )
    op.create_index("stepwell_state_assistant_terms_by_key", "stepwell_state_assistant_terms", ["key"])
    op.create_table(
        "stepwell_state_assistant_versions",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", "version"),
    )
    op.create_table(
        "stepwell_state_assistants",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("tenant", sa.LargeBinary(), nullable=False),
        sa.Column("id", sa.LargeBinary(), nullable=False),
        sa.Column("user_id", sa.LargeBinary(), nullable=False),
        sa.Column("agent", sa.LargeBinary(), nullable=False),
        sa.Column("name", sa.LargeBinary(), nullable=False),
        sa.Column("created_us", sa.BigInteger(), nullable=False),
        sa.Column("updated_us", sa.BigInteger(), nullable=False),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("stepwell_state_assistants_by_creation", "stepwell_state_assistants", ["tenant", "created_us"])
    op.create_index("stepwell_state_assistants_by_name", "stepwell_state_assistants", ["tenant", "name"])
    op.create_index("stepwell_state_assistants_by_user", "stepwell_state_assistants", ["tenant", "user_id"])
    op.create_table(
        "stepwell_state_copies",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("name", sa.LargeBinary(), nullable=False),
        sa.Column("root", sa.LargeBinary(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
        info={"small_rows": True},
    )
    op.create_index("stepwell_state_copies_by_root", "stepwell_state_copies", ["root"])
    op.create_table(
        "stepwell_state_crons",
        sa.Column("tenant", sa.LargeBinary(), nullable=False),
        sa.Column("id", sa.LargeBinary(), nullable=False),
        sa.Column("user_id", sa.LargeBinary(), nullable=False),
        sa.Column("creator", sa.LargeBinary(), nullable=False),
        sa.Column("owner", sa.LargeBinary(), nullable=False),
        sa.Column("agent", sa.LargeBinary(), nullable=False),
        sa.Column("assistant_id", sa.LargeBinary(), nullable=False),
        sa.Column("session_id", sa.LargeBinary(), nullable=True),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("created_us", sa.BigInteger(), nullable=False),
        sa.Column("updated_us", sa.BigInteger(), nullable=False),
        sa.Column("next_us", sa.BigInteger(), nullable=True),
        sa.Column("end_us", sa.BigInteger(), nullable=True),
        sa.Column("due_us", sa.BigInteger(), nullable=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index("stepwell_state_crons_by_creation", "stepwell_state_crons", ["tenant", "created_us"])
    op.create_index(
        "stepwell_state_crons_by_due_time",
        "stepwell_state_crons",
        ["due_us"],
        postgresql_where=sa.text("due_us IS NOT NULL"),
        sqlite_where=sa.text("due_us IS NOT NULL"),
    )
    op.create_index("stepwell_state_crons_by_user", "stepwell_state_crons", ["tenant", "user_id"])
    op.create_table(
        "stepwell_state_pages",
        sa.Column("root", sa.LargeBinary(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("expires_ms", sa.BigInteger(), nullable=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("root", "version", "number"),
    )
    op.create_index(
        "stepwell_state_pages_by_expiry",
        "stepwell_state_pages",
        ["expires_ms"],
        postgresql_where=sa.text("expires_ms IS NOT NULL"),
        sqlite_where=sa.text("expires_ms IS NOT NULL"),
    )
    partitions = op.create_table(
        "stepwell_state_partitions",
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("deleted", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
        info={"small_rows": True},
    )
    op.create_table(
        "stepwell_state_run_tools",
        sa.Column("term", sa.BigInteger(), nullable=False),
        sa.Column("created_us", sa.BigInteger(), nullable=False),
        sa.Column("run", sa.LargeBinary(), nullable=False),
        sa.Column("session", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("term", "created_us", "run"),
        info={"small_rows": True},
        sqlite_with_rowid=False,
    )
    op.create_index("stepwell_state_run_tools_by_session", "stepwell_state_run_tools", ["session", "term"])
    op.create_table(
        "stepwell_state_runs",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("tenant", sa.LargeBinary(), nullable=False),
        sa.Column("session", sa.LargeBinary(), nullable=False),
        sa.Column("user_id", sa.LargeBinary(), nullable=True),
        sa.Column("agent", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.SmallInteger(), nullable=False),
        sa.Column("reason", sa.SmallInteger(), nullable=True),
        sa.Column("created_us", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.LargeBinary(), nullable=True),
        sa.Column("usd", sa.Double(), nullable=True),
        sa.Column("running_us", sa.BigInteger(), nullable=True),
        sa.Column("view", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("stepwell_state_runs_by_agent", "stepwell_state_runs", ["tenant", "agent", "created_us"])
    op.create_index("stepwell_state_runs_by_creation", "stepwell_state_runs", ["tenant", "created_us"])
    op.create_index(
        "stepwell_state_runs_by_reason",
        "stepwell_state_runs",
        ["tenant", "reason", "created_us"],
        postgresql_where=sa.text("reason IS NOT NULL"),
        sqlite_where=sa.text("reason IS NOT NULL"),
    )
    op.create_index("stepwell_state_runs_by_session", "stepwell_state_runs", ["session", "created_us"])
    op.create_index("stepwell_state_runs_by_state", "stepwell_state_runs", ["tenant", "state", "created_us"])
    op.create_index(
        "stepwell_state_runs_by_user",
        "stepwell_state_runs",
        ["tenant", "user_id", "created_us"],
        postgresql_where=sa.text("user_id IS NOT NULL"),
        sqlite_where=sa.text("user_id IS NOT NULL"),
    )
    op.create_index(
        "stepwell_state_runs_by_version",
        "stepwell_state_runs",
        ["tenant", "version", "created_us"],
        postgresql_where=sa.text("version IS NOT NULL"),
        sqlite_where=sa.text("version IS NOT NULL"),
    )
    op.create_index(
        "stepwell_state_runs_of_all_tenants",
        "stepwell_state_runs",
        ["state", "created_us"],
        postgresql_where=sa.text("version IS NOT NULL"),
        sqlite_where=sa.text("version IS NOT NULL"),
    )
    op.create_table(
        "stepwell_state_sessions",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("tenant", sa.LargeBinary(), nullable=False),
        sa.Column("id", sa.LargeBinary(), nullable=False),
        sa.Column("user_id", sa.LargeBinary(), nullable=True),
        sa.Column("agent", sa.LargeBinary(), nullable=False),
        sa.Column("status", sa.SmallInteger(), nullable=False),
        sa.Column("created_us", sa.BigInteger(), nullable=False),
        sa.Column("updated_us", sa.BigInteger(), nullable=False),
        sa.Column("idle_us", sa.BigInteger(), nullable=True),
        sa.Column("discard_us", sa.BigInteger(), nullable=True),
        sa.Column("expire_us", sa.BigInteger(), nullable=True),
        sa.Column("prune_us", sa.BigInteger(), nullable=True),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("attribute_terms", sa.LargeBinary(), nullable=False),
        sa.Column("value_terms", sa.LargeBinary(), nullable=False),
        sa.Column("view", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("stepwell_state_sessions_by_creation", "stepwell_state_sessions", ["tenant", "created_us"])
    op.create_index(
        "stepwell_state_sessions_by_discard",
        "stepwell_state_sessions",
        ["discard_us"],
        postgresql_where=sa.text("discard_us IS NOT NULL"),
        sqlite_where=sa.text("discard_us IS NOT NULL"),
    )
    op.create_index(
        "stepwell_state_sessions_by_expiry",
        "stepwell_state_sessions",
        ["expire_us"],
        postgresql_where=sa.text("expire_us IS NOT NULL"),
        sqlite_where=sa.text("expire_us IS NOT NULL"),
    )
    op.create_index("stepwell_state_sessions_by_id", "stepwell_state_sessions", ["tenant", "id"])
    op.create_index(
        "stepwell_state_sessions_by_idleness",
        "stepwell_state_sessions",
        ["idle_us"],
        postgresql_where=sa.text("idle_us IS NOT NULL"),
        sqlite_where=sa.text("idle_us IS NOT NULL"),
    )
    op.create_index(
        "stepwell_state_sessions_by_pruning",
        "stepwell_state_sessions",
        ["prune_us"],
        postgresql_where=sa.text("prune_us IS NOT NULL"),
        sqlite_where=sa.text("prune_us IS NOT NULL"),
    )
    op.create_index("stepwell_state_sessions_by_status", "stepwell_state_sessions", ["tenant", "status", "created_us"])
    op.create_index("stepwell_state_sessions_by_update", "stepwell_state_sessions", ["tenant", "updated_us"])
    op.create_index(
        "stepwell_state_sessions_by_user",
        "stepwell_state_sessions",
        ["tenant", "user_id", "created_us"],
        postgresql_where=sa.text("user_id IS NOT NULL"),
        sqlite_where=sa.text("user_id IS NOT NULL"),
    )
    op.create_table(
        "stepwell_state_store_items",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("head", sa.LargeBinary(), nullable=False),
        sa.Column("tail", sa.LargeBinary(), nullable=False),
        sa.Column("created_us", sa.BigInteger(), nullable=False),
        sa.Column("updated_us", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.Column("ttl_us", sa.BigInteger(), nullable=True),
        sa.Column("expires_us", sa.BigInteger(), nullable=True),
        sa.Column("fields", sa.LargeBinary(), nullable=True),
        sa.Column("indexed", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(
        "stepwell_state_store_items_by_expiry",
        "stepwell_state_store_items",
        ["expires_us"],
        postgresql_where=sa.text("expires_us IS NOT NULL"),
        sqlite_where=sa.text("expires_us IS NOT NULL"),
    )
    op.create_index("stepwell_state_store_items_by_path", "stepwell_state_store_items", ["head"])
    op.create_table(
        "stepwell_state_store_vectors",
        sa.Column("item", sa.LargeBinary(), nullable=False),
        sa.Column("number", sa.SmallInteger(), nullable=False),
        sa.Column("model", sa.BigInteger(), nullable=False),
        sa.Column("embedding", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("item", "number"),
    )
    op.create_table(
        "stepwell_state_terms",
        sa.Column("term", sa.BigInteger(), nullable=False),
        sa.Column("created_us", sa.BigInteger(), nullable=False),
        sa.Column("session", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("term", "created_us", "session"),
        info={"small_rows": True},
        sqlite_with_rowid=False,
    )
    op.bulk_insert(partitions, [{"number": number, "generation": 0, "deleted": 0} for number in range(256)])
