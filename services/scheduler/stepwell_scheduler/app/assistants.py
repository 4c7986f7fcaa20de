"""What a caller may learn of the agents: their names, versions and graphs."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell.v1.scheduler_pb2 import GetRingRequest
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.users import identity_of

T = TypeVar("T")


async def agent_versions(client: ClientCall) -> dict[str, str]:
    """Give the agents that the caller may run, each with its version."""
    members = (await client.ask(client.api.agents.ring, GetRingRequest())).members
    return {name: version for member in members for name, version in member.agents.items()}


async def agent_version(client: ClientCall, agent: str) -> str:
    versions = await agent_versions(client)
    client.guard.check_agent(agent)
    await client.api.router.require(agent)
    return versions.get(agent, "")


async def read_graph(client: ClientCall, agent: str, work: Callable[[Graph], Awaitable[T]]) -> T:
    await agent_versions(client)
    # A schema holds the context's defaults, and a prompt is often one.
    client.guard.grants.require("read_graphs", "read an agent's graph or its schemas")
    client.guard.check_agent(agent)
    await client.api.router.require_local(agent)
    run, spec = Run(agent=agent, user_id=client.caller.end_user), RunSpec(submitter=identity_of(client.caller))
    graphs = client.api.graphs
    return await graphs.use("assistants.read", graphs.saver(client.caller.tenant), run, spec, work)
