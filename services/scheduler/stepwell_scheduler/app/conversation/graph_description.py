"""Describes an assistant's graph to a caller: what it takes, and its nodes and edges."""

import json

import structlog

from stepwell._auth.principal import Principal
from stepwell.errors import Unavailable
from stepwell.v1 import assistant_pb2 as pb
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell_scheduler.app.conversation.profiles import context_schema, input_schema, is_chat_graph
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.shapes import shape_of
from stepwell_scheduler.engine.users import identity_of

log = structlog.get_logger()


async def describe_graph(
    request: pb.GetAssistantGraphRequest, caller: Principal, api: ApiDependencies
) -> pb.GetAssistantGraphResponse:
    assistant = await api.assistants.for_use(pb.GetAssistantRequest(assistant_id=request.assistant_id), caller)
    if not api.router.is_local(assistant.agent):
        return await api.router.forward(assistant.agent, request, pb.GetAssistantGraphResponse, caller)
    grants = caller.grants(api.graphs.settings.end_users)
    # What stands for a graph that cannot be built. A factory may need what only a run gives it.
    found = pb.GetAssistantGraphResponse(
        takes_messages=True,
        input_schema_json='{"type": "object"}',
        context_schema_json="{}" if grants.set_context else None,
    )

    async def read(graph: Graph) -> None:
        found.takes_messages = is_chat_graph(graph)
        found.input_schema_json = json.dumps(input_schema(graph, grants))
        if grants.set_context:
            found.context_schema_json = json.dumps(context_schema(graph, grants))
        if grants.read_graphs:
            found.shape.CopyFrom(await shape_of(graph))

    run = Run(agent=assistant.agent, user_id=caller.end_user)
    spec = RunSpec(submitter=identity_of(caller), assistant=None if assistant.system else assistant)
    try:
        await api.graphs.use("assistants.read", api.graphs.saver(caller.tenant), run, spec, read)
    except Unavailable:
        raise
    except Exception as error:
        log.warning("the agent's graph cannot be described", agent=assistant.agent, error=repr(error))
    found.may_steer = found.takes_messages and grants.steer
    return found
