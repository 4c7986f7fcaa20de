"""Gives a client's call an agent's graph: here if this scheduler serves the agent, else on one that does."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import grpc
from google.protobuf.message import Message
from langgraph_sdk.runtime import AccessContext

from stepwell._auth.principal import Principal
from stepwell._serving.host import Host
from stepwell._tools.for_graphs import TENANT
from stepwell._wire.rpcs import method_of, path_of
from stepwell._wire.status import from_rpc_error
from stepwell.errors import IncompatibleAgent, InvalidArgument, UnknownAgent
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.factories import EXECUTION
from stepwell_scheduler.engine.loopback import ACTING_FOR
from stepwell_scheduler.engine.run_config import make_config, make_context
from stepwell_scheduler.engine.store import Store
from stepwell_scheduler.engine.tenant_saver import TenantSaver
from stepwell_scheduler.engine.users import acting_for
from stepwell_scheduler.runs.held_runs import Executions

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_FORWARD_SECONDS = 60.0


class Graphs:
    def __init__(self, executions: Executions, membership: Membership, host: Host) -> None:
        self.agents = executions.agents
        self.settings = host.settings
        self._peers = executions.peers
        self._pacer = executions.pacer
        self._membership = membership
        self._dialer = host.dialer
        self._common_address = host.settings.scheduler_address

    def saver(self, tenant: str) -> TenantSaver:
        return TenantSaver(tenant, self._peers, self._pacer)

    def store(self, tenant: str) -> Store:
        return Store(self._peers.store, tenant, self._pacer.bridge)

    async def use(
        self, access: AccessContext, saver: TenantSaver, run: Run, spec: RunSpec, work: Callable[[Graph], Awaitable[T]]
    ) -> T:
        """A factory and a reducer are users' code, so the work is done on the graph loop."""

        async def with_graph() -> T:
            TENANT.set(saver.tenant)
            ACTING_FOR.set(acting_for(saver.tenant, run, spec))
            config, store = make_config(run, spec), self.store(saver.tenant)
            async with self.agents[run.agent].graph(access, config, saver, store, make_context(run, spec)) as graph:
                return await work(graph)

        return await self._pacer.bridge.in_graphs(with_graph())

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

    async def require(self, agent: str) -> None:
        """During a deploy, an agent may be known to the newer schedulers alone."""
        if agent in self.agents or agent in self._membership.ring.agents:
            return
        if agent not in (served := (await self._membership.refresh()).agents):
            raise UnknownAgent(f"no agent {agent!r:.80}; this deployment serves: {', '.join(sorted(served)) or 'none'}")

    async def forward(self, agent: str, request: Message, response_type: type[M], caller: Principal) -> M:
        path, metadata = path_of(method_of(request.DESCRIPTOR)), self._dialer.metadata_for(caller)
        async with self._channel(agent) as channel:
            call = channel.unary_unary(path, type(request).SerializeToString, response_type.FromString)
            return await call(request, timeout=_FORWARD_SECONDS, metadata=metadata)

    async def forward_stream(
        self, agent: str, request: Message, response_type: type[M], caller: Principal
    ) -> AsyncIterator[M]:
        path, metadata = path_of(method_of(request.DESCRIPTOR)), self._dialer.metadata_for(caller)
        async with self._channel(agent) as channel:
            call = channel.unary_stream(path, type(request).SerializeToString, response_type.FromString)
            async for response in call(request, metadata=metadata):
                yield response

    @contextlib.asynccontextmanager
    async def _channel(self, agent: str) -> AsyncIterator[grpc.aio.Channel]:
        await self.require(agent)
        member = next(one for one in self._membership.ring.members if agent in one.agents)
        async with self._dialer.channel(member.address, certified_as=self._common_address) as channel:
            try:
                yield channel
            except grpc.RpcError as error:
                raise from_rpc_error(error, f"the scheduler {member.name}") from None
