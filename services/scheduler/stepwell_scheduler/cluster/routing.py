"""Finds a scheduler that serves an agent, and passes a client's call on to it."""

import contextlib
from collections.abc import AsyncIterator
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from stepwell._auth.dialer import Dialer
from stepwell._auth.principal import Principal
from stepwell._wire.rpcs import method_of, path_of
from stepwell._wire.status import from_rpc_error
from stepwell.errors import Unavailable, UnknownAgent
from stepwell_scheduler.cluster.membership import Membership

M = TypeVar("M", bound=Message)

_FORWARD_SECONDS = 60.0


class Router:
    """Reaches the agents that this scheduler lacks. During a deploy, only the newer schedulers may know one."""

    def __init__(self, membership: Membership, dialer: Dialer, common_address: str) -> None:
        """`common_address` is the one that all schedulers' certificates name."""
        self._membership = membership
        self._dialer = dialer
        self._common_address = common_address

    def is_local(self, agent: str) -> bool:
        return agent in self._membership.me.agents

    async def require(self, agent: str) -> None:
        """Raise UnknownAgent unless some scheduler serves the agent."""
        if self.is_local(agent) or agent in self._membership.ring.agents:
            return
        if agent not in (served := (await self._membership.refresh()).agents):
            raise UnknownAgent(f"no agent {agent!r:.80}; this deployment serves: {', '.join(sorted(served)) or 'none'}")

    async def require_local(self, agent: str) -> None:
        """Refuse a request that cannot be passed on, unless this scheduler serves the agent."""
        if not self.is_local(agent):
            await self.require(agent)
            raise Unavailable(f"only other schedulers serve the agent {agent!r}; send the request to one of them")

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
