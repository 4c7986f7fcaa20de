"""Gives a client's call the graph of an agent that this scheduler serves."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from langgraph_sdk.runtime import AccessContext

from stepwell._tools.for_graphs import TENANT
from stepwell.errors import IncompatibleAgent, InvalidArgument
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef, RunSpec
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.engine.agents import Agent, Graph
from stepwell_scheduler.engine.factories import EXECUTION
from stepwell_scheduler.engine.loopback import ACTING_FOR
from stepwell_scheduler.engine.run_config import make_config, make_context
from stepwell_scheduler.engine.store_direct import DirectStore
from stepwell_scheduler.engine.tenant_saver import TenantSaver
from stepwell_scheduler.engine.users import acting_for
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.committer import CommitTimer

T = TypeVar("T")


class Graphs:
    """Builds agents' graphs outside any run, to read a session or to check a request."""

    def __init__(
        self,
        agents: Mapping[str, Agent],
        services: Services,
        peers: Peers,
        timer: CommitTimer,
        router: Router | None = None,
    ) -> None:
        """`router` reaches the other versions' graphs. A process that is no scheduler has none."""
        self.agents = agents
        self.router = router
        self.settings = services.settings
        self._services = services
        self._peers = peers
        self._timer = timer

    def saver(self, tenant: str) -> TenantSaver:
        return TenantSaver(tenant, self._peers, self._timer)

    async def checkpoints(self, tenant: str, session_id: str) -> CheckpointReader:
        return await self.saver(tenant).checkpoints_of(session_id)

    async def spec_of(self, tenant: str, run_id: str) -> RunSpec:
        request = ReadRunRequest(run=RunRef(tenant=tenant, run_id=run_id), with_spec=True)
        return (await self._peers.runs.ReadRun(request)).spec

    def store(self, tenant: str, user: str) -> DirectStore:
        return DirectStore(self._peers, self._services, tenant, user)

    async def use(
        self, access: AccessContext, saver: TenantSaver, run: Run, spec: RunSpec, work: Callable[[Graph], Awaitable[T]]
    ) -> T:
        """A factory and a reducer are users' code, so the work is done on the graph loop."""

        async def with_graph() -> T:
            TENANT.set(saver.tenant)
            ACTING_FOR.set(acting_for(saver.tenant, run, spec))
            config, store = make_config(run, spec), self.store(saver.tenant, run.user_id)
            async with self.agents[run.agent].graph(access, config, saver, store, make_context(run, spec)) as graph:
                return await work(graph)

        return await self._timer.bridge.in_graphs(with_graph())

    async def verify(
        self, saver: TenantSaver, run: Run, spec: RunSpec, check: Callable[[Graph], Awaitable[None]]
    ) -> None:
        """Check a request against the graph that will run it. A factory may give a reader a mere placeholder, so a
        refusal is confirmed with the real graph, which can be costly to make."""
        try:
            await self.use("threads.read", saver, run, spec, check)
        except (IncompatibleAgent, InvalidArgument):
            if not self.agents[run.agent].is_dynamic:
                raise
            await self.use(EXECUTION, saver, run, spec, check)
