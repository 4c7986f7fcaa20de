"""Finds a scheduler that serves an agent in the right version, and passes a client's call on to it."""

import random
from collections.abc import AsyncIterator
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from stepwell._auth.dialer import Dialer
from stepwell._auth.principal import Principal
from stepwell._wire.rpcs import method_of, path_of
from stepwell._wire.status import from_rpc_error
from stepwell.errors import Unavailable, UnknownAgent
from stepwell.v1.scheduler_pb2 import RingMember
from stepwell_scheduler.cluster.membership import Membership

M = TypeVar("M", bound=Message)

_FORWARD_SECONDS = 60.0


class Router:
    """Reaches the agents, and the versions of them, that this scheduler lacks."""

    def __init__(self, membership: Membership, dialer: Dialer, common_address: str) -> None:
        """`common_address` is the one that all schedulers' certificates name."""
        self._membership = membership
        self._dialer = dialer
        self._common_address = common_address

    def is_local(self, agent: str) -> bool:
        return agent in self._membership.me.agents

    def has_other_versions(self, agent: str) -> bool:
        return self._membership.ring.has_other_versions(agent, self._membership.me.agents.get(agent, ""))

    def has_every_graph(self) -> bool:
        return not any(map(self.has_other_versions, self._membership.ring.agents | self._membership.me.agents.keys()))

    def version_for(self, agent: str, pinned: str = "") -> str:
        """Give the version under which a run that is on `pinned` would go on, or "" if none would take it."""
        return self._membership.ring.version_for(agent, pinned)

    def has_graph_for(self, agent: str, pinned: str = "") -> bool:
        """Say whether this scheduler's graph is the one for a run that is on `pinned`, or for a new run."""
        own = self._membership.me.agents.get(agent)
        return own is not None and (own == pinned or self.version_for(agent, pinned) in (own, ""))

    def is_pinned_elsewhere(self, agent: str, pinned: str) -> bool:
        """Say whether a run's version is not gone, and is not this scheduler's."""
        return bool(pinned) and self._membership.me.agents.get(agent) != pinned == self.version_for(agent, pinned)

    def version_for_child(self, parent_agent: str, agent: str) -> str:
        """A parent on an old version gets the child that was deployed with it. Any other child is a new run, unless
        only kept schedulers have its agent, where a new run would never start."""
        mine = self._membership.me.agents
        if agent in mine and self.version_for(parent_agent) != mine[parent_agent]:
            return mine[agent]
        kept = (one.agents[agent] for one in self._membership.ring.members if one.kept and agent in one.agents)
        return "" if self.version_for(agent) else next(kept, "")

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

    async def forward(
        self, agent: str, request: Message, response_type: type[M], caller: Principal, pinned: str = ""
    ) -> M:
        """`pinned` is the version of the run that the call is about, if it has one."""
        (response,) = [one async for one in self._call(agent, request, response_type, caller, pinned, _FORWARD_SECONDS)]
        return response

    def forward_stream(
        self, agent: str, request: Message, response_type: type[M], caller: Principal, pinned: str = ""
    ) -> AsyncIterator[M]:
        return self._call(agent, request, response_type, caller, pinned, None)

    async def _call(
        self, agent: str, request: Message, answer: type[M], caller: Principal, pinned: str, seconds: float | None
    ) -> AsyncIterator[M]:
        path, metadata = path_of(method_of(request.DESCRIPTOR)), self._dialer.metadata_for(caller)
        for is_last_try in (False, True):
            member = await self._choose(agent, pinned)
            async with self._dialer.channel(member.address, certified_as=self._common_address) as channel:
                call = channel.unary_stream(path, type(request).SerializeToString, answer.FromString)
                try:
                    async for response in call(request, timeout=seconds, metadata=metadata):
                        yield response
                    return
                except grpc.RpcError as error:
                    if is_last_try or channel.get_state() != grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                        raise from_rpc_error(error, f"the scheduler {member.name}") from None
            # No connection was made, so nothing was sent. The member may have left since the last heartbeat.
            await self._membership.refresh()

    async def _choose(self, agent: str, pinned: str) -> RingMember:
        await self.require(agent)
        ring, version = self._membership.ring, self.version_for(agent, pinned)
        able = [one for one in ring.members if agent in one.agents and version in ("", one.agents[agent])]
        if not able:
            raise Unavailable(f"version {version} of {agent!r} has lost its scheduler; call again")
        return random.choice([one for one in able if not one.draining] or able)
