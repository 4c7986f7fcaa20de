"""Makes the tables of format 2, which is the first to have any."""

import sqlalchemy as sa
from alembic import op

revision = "format_2"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "stepwell_toolgateway_copies",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("name", sa.LargeBinary(), nullable=False),
        sa.Column("root", sa.LargeBinary(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("stepwell_toolgateway_copies_by_root", "stepwell_toolgateway_copies", ["root"])
    op.create_table(
        "stepwell_toolgateway_pages",
        sa.Column("root", sa.LargeBinary(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("expires_ms", sa.BigInteger(), nullable=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("root", "version", "number"),
    )
    op.create_index(
        "stepwell_toolgateway_pages_by_expiry",
        "stepwell_toolgateway_pages",
        ["expires_ms"],
        postgresql_where=sa.text("expires_ms IS NOT NULL"),
        sqlite_where=sa.text("expires_ms IS NOT NULL"),
    )
    partitions = op.create_table(
        "stepwell_toolgateway_partitions",
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("deleted", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
    )
    op.bulk_insert(partitions, [{"number": number, "generation": 0, "deleted": 0} for number in range(256)])
