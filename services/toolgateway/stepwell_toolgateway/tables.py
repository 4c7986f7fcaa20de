"""Every table of the tool gateway, which keeps only the journals of archived sessions in SQL."""

from sqlalchemy import MetaData

from stepwell._archive.tables import ArchiveTables

METADATA = MetaData()
ARCHIVE = ArchiveTables(METADATA, "toolgateway")
