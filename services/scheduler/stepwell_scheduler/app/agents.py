"""Says which agents a deployment serves, in which versions, and on which schedulers."""

from stepwell._auth.principal import Principal, Role
from stepwell._wire import ids
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.cluster_pb2 import MeasureVersionsRequest
from stepwell_scheduler.app.end_users.guard import EndUserGuard
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.peers import Peers


class Agents:
    """The operations on a deployment's agents."""

    def __init__(self, membership: Membership, graphs: Graphs, peers: Peers) -> None:
        self._membership = membership
        self._graphs = graphs
        self._peers = peers

    async def ring(self, request: pb.GetRingRequest, caller: Principal) -> pb.GetRingResponse:
        """Any caller but an operator is shown one member, with the agents that it may run."""
        ring = await self._membership.refresh()
        if not caller.has(Role.OPERATOR):
            agents = {name: version for member in ring.members for name, version in member.agents.items()}
            agents |= ring.current
            guard = EndUserGuard(caller, self._graphs, self._peers)
            offered = {name: agents[name] for name in filter(guard.may_run, agents)}
            return pb.GetRingResponse(members=[pb.RingMember(agents=offered)])
        response = pb.GetRingResponse(members=ring.members)
        for member in response.members:
            member.partitions[:] = ring.partitions(member.name)
        if request.session_id:
            response.session_owner = ring.owner(ids.partition_of(caller.tenant, request.session_id))
        return response

    async def versions(self, request: pb.ListVersionsRequest, caller: Principal) -> pb.ListVersionsResponse:
        """An operator decides when a version can go, and so is shown the runs of every tenant."""
        is_operator, members = caller.has(Role.OPERATOR), (await self._membership.refresh()).members
        wanted = MeasureVersionsRequest(tenant="" if is_operator else caller.tenant, filter=request)
        measured = await self._peers.cluster.MeasureVersions(wanted)
        response = pb.ListVersionsResponse(versions=measured.versions)
        if measured.since_us:
            response.since_time.FromMicroseconds(measured.since_us)
        for version in response.versions:
            names = [one.name for one in members if one.agents.get(version.agent) == version.version]
            version.scheduler_count = len(names)
            version.schedulers[:] = names if is_operator else ()
        return response
