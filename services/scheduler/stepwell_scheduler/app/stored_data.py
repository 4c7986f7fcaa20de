"""Lets an admin read what is stored for the unfinished runs, so that other code can be tried on it."""

from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.message import DecodeError

from stepwell._auth.principal import Principal, Role
from stepwell._wire.ids import check_id, parse_run_id
from stepwell.errors import InvalidArgument, PermissionDenied
from stepwell.v1 import upgrade_pb2 as pb
from stepwell.v1.run_state_pb2 import ReadRunRequest, ReadRunResponse, RunRef
from stepwell_scheduler.peers import Peers


class StoredData:
    """Passes a fixed set of reads on to state and the gateway, for a tenant that the caller may see."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._reads: dict[str, Callable[[Any], Awaitable[Any]]] = {
            "run": self._read_run,
            "checkpoints": peers.checkpoints.ListCheckpoints,
            "blobs": peers.checkpoints.ReadBlobs,
            "journal": peers.journal.ReadJournal,
            "catalog": peers.journal.ReadCatalog,
            "item": peers.store.ReadItem,
            "items": peers.store.ListItems,
            "namespaces": peers.store.ListNamespaces,
        }

    async def unfinished_runs(
        self, request: pb.ListUnfinishedRunsRequest, caller: Principal
    ) -> pb.ListUnfinishedRunsResponse:
        find = pb.FindUnfinishedRunsRequest(tenant="" if caller.has(Role.OPERATOR) else caller.tenant, page=request)
        return (await self._peers.unfinished_runs.FindUnfinishedRuns(find)).page

    async def read(self, request: pb.ReadStoredDataRequest, caller: Principal) -> pb.ReadStoredDataResponse:
        tenant = check_id("the tenant", request.tenant) or caller.tenant
        if tenant != caller.tenant and not caller.has(Role.OPERATOR):
            raise PermissionDenied("only an operator can read another tenant's runs")
        try:
            query = pb.StoredDataQuery.FromString(request.query)
        except DecodeError:
            query = pb.StoredDataQuery()
        if (kind := query.WhichOneof("read")) is None:
            raise InvalidArgument("this deployment does not know the query; check with the Stepwell that it runs")
        part_with_tenant(read := getattr(query, kind)).tenant = tenant
        return pb.ReadStoredDataResponse(data=(await self._reads[kind](read)).SerializeToString())

    async def _read_run(self, asked: ReadRunRequest) -> ReadRunResponse:
        """The request is made afresh, since one that names a follower has an effect."""
        ref = RunRef(tenant=asked.run.tenant, run_id=parse_run_id(asked.run.run_id))
        found = await self._peers.runs.ReadRun(ReadRunRequest(run=ref, with_spec=True))
        found.spec.ClearField("sealed_secrets")
        if found.spec.HasField("turn"):
            found.spec.turn.ClearField("headers_json")
        return found


def part_with_tenant(read: Any) -> Any:
    """Give the message that names the tenant of one of StoredDataQuery's reads."""
    return next((getattr(read, name) for name in ("run", "session") if name in read.DESCRIPTOR.fields_by_name), read)
