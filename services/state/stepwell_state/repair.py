"""The state service's part in rebuilding a partition, after Redis or SQL has lost writes or been restored."""

from sqlalchemy import select

from stepwell._archive.directory import Rebuild
from stepwell._archive.keys import SessionName
from stepwell._archive.tables import in_partition
from stepwell._sql.columns import batches
from stepwell_state.partitions import PartitionRouter
from stepwell_state.tables import SESSIONS

_AT_ONCE = 100


async def repair_partition(partitions: PartitionRouter, rebuild: Rebuild) -> None:
    """Index anew each session that may differ from its rows, and hold the runs that may already have gone on.

    A session whose rows are later than its copy comes back as it was copied. One with no copy, which Redis has lost,
    fails with DATA_LOST until it is deleted.
    """
    archive, columns = partitions.archive, SESSIONS.c
    rows = await archive.sql.fetch(
        select(columns.tenant, columns.id, columns.generation).where(in_partition(columns.key, rebuild.partition))
    )
    indexed = {SessionName(tenant, id): generation for tenant, id, generation in rows}
    ahead = {name for name, generation in indexed.items() if generation > rebuild.versions.get(name, 0)}
    for name in ahead & rebuild.versions.keys():
        await archive.move_in(name, rebuild.versions[name])
    args = {
        "issued": rebuild.issued,
        "hold": rebuild.has_gone_back,
        "has_lost_writes": rebuild.has_gone_back or not rebuild.issued,
    }
    for names in list(batches((name.in_redis for name in ahead | rebuild.live), _AT_ONCE)) or [[]]:
        await archive.redis.script(
            "repair_sessions", rebuild.partition, names=names, **args, **partitions.retention_args
        )
