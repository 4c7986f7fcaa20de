"""The tables that the archive has in each service."""

from sqlalchemy import BigInteger, Column, ColumnElement, Index, Integer, LargeBinary, MetaData, Table, and_, text

from stepwell._sql.columns import SMALL_ROWS, Compressed, Utf8


class ArchiveTables:
    """Holds one service's three tables. A `key` or a `root` is that of a `SessionName`."""

    def __init__(self, metadata: MetaData, service: str) -> None:
        self.partitions = Table(
            f"stepwell_{service}_partitions",
            metadata,
            Column("number", Integer, primary_key=True, autoincrement=False),
            Column("generation", BigInteger, nullable=False),
            Column("deleted", BigInteger, nullable=False),
            info={SMALL_ROWS: True},
        )
        """The generation of each partition's last write, and that of its last deletion. A backup leaves the rows out,
        so that a restore shows."""

        self.copies = Table(
            f"stepwell_{service}_copies",
            metadata,
            Column("key", LargeBinary, primary_key=True),
            Column("name", Utf8, nullable=False),
            Column("root", LargeBinary, nullable=False),
            Column("version", BigInteger, nullable=False),
            Index(f"stepwell_{service}_copies_by_root", "root"),
            info={SMALL_ROWS: True},
        )
        """The last copy of each session that has ever moved out. A family has one copy, which its root holds."""

        self.pages = Table(
            f"stepwell_{service}_pages",
            metadata,
            Column("root", LargeBinary, primary_key=True),
            Column("version", BigInteger, primary_key=True),
            Column("number", Integer, primary_key=True),
            Column("expires_ms", BigInteger),
            Column("data", Compressed, nullable=False),
            Index(
                f"stepwell_{service}_pages_by_expiry",
                "expires_ms",
                postgresql_where=text("expires_ms IS NOT NULL"),
                sqlite_where=text("expires_ms IS NOT NULL"),
            ),
        )
        """The copies' contents, as `copies.py` describes them."""


def in_partition(key: ColumnElement[bytes], partition: int) -> ColumnElement[bool]:
    return and_(key >= bytes([partition]), key <= bytes([partition]) + b"\xff" * 16)
