"""ClusterService."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import unquote

from prometheus_client import Counter

from stepwell._auth.principal import Principal
from stepwell._concurrency.activity import soonest_ms
from stepwell._config import Settings
from stepwell._redis.database import escape
from stepwell._wire.ids import PARTITIONS, check_id, partition_of
from stepwell.errors import InvalidArgument
from stepwell.v1 import cluster_pb2 as pb
from stepwell.v1.checkpoint_pb2 import Lease
from stepwell.v1.run_state_pb2 import RunRef
from stepwell_state import records, ring
from stepwell_state.budgets import Budgets
from stepwell_state.hints import HintRelay
from stepwell_state.indexer import Indexer
from stepwell_state.partitions import PartitionRouter
from stepwell_state.version_figures import measure_versions

_LOST = Counter("stepwell_leases_lost", "Leases that a scheduler asked to renew after another had taken over.")

_SWEEP_COUNT = 100
"""The most timers, and the most tickets, that one sweep handles in one partition."""


class ClusterServicer:
    """Serves ClusterService: schedulers' heartbeats, their sweeps for work, and their streams of hints."""

    def __init__(
        self, partitions: PartitionRouter, indexer: Indexer, hints: HintRelay, budgets: Budgets, settings: Settings
    ) -> None:
        self._database = partitions.database
        self._sql = partitions.archive.sql
        self._indexer = indexer
        self._hints = hints
        self._budgets = budgets
        self._limits = {**partitions.retention_args, "crash_limit": settings.queue.crash_limit}

    async def Heartbeat(self, request: pb.HeartbeatRequest, caller: Principal) -> pb.HeartbeatResponse:
        response, view = await asyncio.gather(self._renew(request), ring.announce(self._database, request))
        response.members.extend(view.members)
        response.versions.extend(view.versions)
        return response

    async def Revoke(self, request: pb.RevokeRequest, caller: Principal) -> pb.RevokeResponse:
        check_id("holder", request.holder, required=True)
        return pb.RevokeResponse(revoked=await ring.revoke(self._database, request))

    async def Sweep(self, request: pb.SweepRequest, caller: Principal) -> pb.SweepResponse:
        cursors = dict(request.cursors)
        if not all(0 <= partition < PARTITIONS for partition in cursors):
            raise InvalidArgument(f"partitions are numbered from 0 to {PARTITIONS - 1}")
        waits = await self._database.script_across("find_work", cursors, quiet=True)
        response = pb.SweepResponse(cursors=cursors, wait_ms=soonest_ms(waits.values()))
        await asyncio.gather(*(self._sweep(at, request.spare_leases, response) for at in cursors if waits[at] == 0))
        return response

    def Subscribe(self, request: pb.SubscribeRequest, caller: Principal) -> AsyncIterator[pb.SubscribeResponse]:
        return self._hints.stream(check_id("holder", request.holder, required=True), request.is_member)

    async def MeasureVersions(
        self, request: pb.MeasureVersionsRequest, caller: Principal
    ) -> pb.MeasureVersionsResponse:
        served, _ = await asyncio.gather(ring.read_ring(self._database), self._indexer.catch_up())
        return await measure_versions(self._sql, served.versions, request)

    async def _renew(self, request: pb.HeartbeatRequest) -> pb.HeartbeatResponse:
        leases: dict[int, list[Lease]] = defaultdict(list)
        for lease in request.leases:
            leases[partition_of(lease.tenant, lease.session_id)].append(lease)
        encoded = {partition: [_encode_lease(lease) for lease in held] for partition, held in leases.items()}
        verdicts = await self._database.script_across("renew_leases", encoded, lease_ms=request.lease_ms)
        response = pb.HeartbeatResponse()
        for partition, held in leases.items():
            for lease, verdict in zip(held, verdicts[partition], strict=True):
                if verdict == b"lost":
                    response.lost.append(lease)
                elif verdict:
                    response.stops.add(run=RunRef(tenant=lease.tenant, run_id=lease.run_id), stop=verdict)
        _LOST.inc(len(response.lost))
        return response

    async def _sweep(self, partition: int, spare_leases: bool, response: pb.SweepResponse) -> None:
        cursor = response.cursors[partition]
        tickets, revoked, deleting, shortfalls, more = await self._database.script(
            "sweep", partition, cursor=cursor, spare_leases=spare_leases, count=_SWEEP_COUNT, **self._limits
        )
        if tickets:
            response.tickets.extend(map(records.to_ticket, tickets))
            response.cursors[partition] = response.tickets[-1].ready_us
        for tenant, session_id, epoch, run_id in revoked:
            response.revoked.add(tenant=unquote(tenant), session_id=unquote(session_id), epoch=epoch, run_id=run_id)
        for tenant, session_id in deleting:
            response.deleting.add(tenant=unquote(tenant), session_id=unquote(session_id))
        response.more |= bool(more)
        await self._budgets.wake(shortfalls)


def _encode_lease(lease: Lease) -> list[Any]:
    return [escape(lease.tenant), escape(lease.session_id), lease.epoch, escape(lease.run_id)]
