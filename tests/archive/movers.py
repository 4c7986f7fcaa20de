"""A replica's mover and indexer in the test's hands, with a way to act between any two of their steps."""

import contextlib
import functools
import itertools
from unittest import mock

from stepwell._archive.archive import Archive
from stepwell._archive.keys import ArchiveKey
from stepwell._archive.mover import Mover
from stepwell._redis.database import Database
from stepwell._sql.database import SqlDatabase
from stepwell_state.indexer import Indexer
from stepwell_state.keys import Key
from stepwell_state.partitions import PartitionRouter
from stepwell_state.repair import repair_partition
from stepwell_state.tables import ARCHIVE


class Killed(Exception):
    pass


class HandMover:
    def __init__(self, archive):
        self.archive = archive
        self.indexer = Indexer(archive)

    async def move_out(self):
        await self.indexer.catch_up()
        # Whatever the score: a session that has just moved in, or that a dead mover has leased, is due too.
        mover = Mover(self.archive, hot=-3600)
        with mock.patch.object(self.archive, "check", wraps=self.archive.check) as check:
            await mover.sweep()
        # A pass leaves out the partitions that the service's own indexer writes while it begins.
        if check.called:
            await mover.sweep()

    @contextlib.contextmanager
    def after_step(self, number, act):
        """Awaits `act` after that many scripts of a move and transactions. Gives a list that shows if it did."""
        steps, reached = itertools.count(1), []
        redis, sql = self.archive.redis, self.archive.sql

        def counted(call, counts):
            async def step(*args, **options):
                result = await call(*args, **options)
                if counts(args[0]) and next(steps) == number:
                    reached.append(True)
                    await act()
                return result

            return step

        redis.script = counted(redis.script, lambda name: name.endswith(("_move", "_copy")))
        sql.write = counted(sql.write, lambda _: True)
        try:
            yield reached
        finally:
            del redis.script, sql.write


async def kill():
    raise Killed


async def open_mover(host):
    archive = Archive(
        await Database.open(host, "state", Key, ArchiveKey), await SqlDatabase.open(host, "state"), ARCHIVE
    )
    partitions = PartitionRouter(archive, host.settings.retention, host.settings.checkpointer.ttl)
    # It may be the first to notice a loss.
    await archive.start(host.tasks, functools.partial(repair_partition, partitions))
    return HandMover(archive)
