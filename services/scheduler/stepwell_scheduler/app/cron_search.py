"""Reads all the crons that state finds."""

from collections.abc import AsyncIterator

from stepwell.v1.cron_record_pb2 import CronRecord, FindCronsRequest
from stepwell_scheduler.peers import Peers

_READ_AT_ONCE = 100


async def scan(peers: Peers, find: FindCronsRequest) -> AsyncIterator[CronRecord]:
    find.limit, find.filter.count = _READ_AT_ONCE, False
    while True:
        records = (await peers.crons.FindCrons(find)).records
        for record in records:
            yield record
        if len(records) < find.limit:
            return
        find.offset += find.limit
