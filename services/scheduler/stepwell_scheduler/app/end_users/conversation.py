"""Reads what the guard must know of a graph, on a scheduler that has the version which a run is on."""

from collections.abc import Collection

from langgraph.channels import BinaryOperatorAggregate, DeltaChannel

from stepwell._auth.principal import SERVICE
from stepwell.v1.relay_pb2 import DescribeConversationRequest, DescribeConversationResponse, KeyNames
from stepwell_scheduler import plain
from stepwell_scheduler.app.end_users.keys import MESSAGES, input_keys, readable_keys, writable_keys
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.storage.records import ROOT


async def describe_conversation(graphs: Graphs, request: DescribeConversationRequest) -> DescribeConversationResponse:
    """Another version's graph would drop keys that this one takes, and show keys that it keeps private."""
    agent, pinned = request.run.agent, request.run.agent_version
    if graphs.router and not graphs.router.has_graph_for(agent, pinned):
        return await graphs.router.forward(agent, request, DescribeConversationResponse, SERVICE, pinned)
    return await describe_here(graphs, request)


async def describe_here(graphs: Graphs, request: DescribeConversationRequest) -> DescribeConversationResponse:
    run, saver = request.run, graphs.saver(request.tenant)
    is_dynamic = graphs.agents[run.agent].is_dynamic
    spec = await graphs.spec_of(request.tenant, run.id) if run.id and is_dynamic else request.spec
    checkpoints = await saver.checkpoints_of(run.session_id) if request.with_messages else None

    async def read(graph: Graph) -> DescribeConversationResponse:
        state = (
            (await graph.aget_state(address(checkpoints, ROOT, request.checkpoint_id))).values if checkpoints else {}
        )
        held = state.get(MESSAGES) if isinstance(state, dict) else None
        return DescribeConversationResponse(
            readable=_names(readable_keys(graph)),
            writable=_names(writable_keys(graph)),
            input=_names(input_keys(graph)),
            is_dynamic=is_dynamic,
            appends_messages=isinstance(graph.channels.get(MESSAGES), BinaryOperatorAggregate | DeltaChannel),
            messages_json=plain.to_json(held if isinstance(held, list) else []),
        )

    return await graphs.use("threads.read", saver, run, spec, read)


def _names(keys: Collection[str] | None) -> KeyNames | None:
    return None if keys is None else KeyNames(names=keys)
