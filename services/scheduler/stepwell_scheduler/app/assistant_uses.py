"""Where an assistant meets other operations: a turn, a look at its graph, and its sessions' deletion."""

import contextlib
import dataclasses
import json
from collections.abc import Awaitable, Callable
from typing import TypeVar

from stepwell._auth.principal import Principal
from stepwell._wire.assistants import as_uuid, system_assistant_id
from stepwell._wire.paging import pages
from stepwell.errors import PermissionDenied, SessionNotFound, WrongRunState
from stepwell.v1 import run_pb2
from stepwell.v1.assistant_pb2 import DeleteAssistantRequest, GetAssistantRequest
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell.v1.session_pb2 import DeleteSessionRequest, ListSessionsRequest
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.turn_request import TurnRequest
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.users import identity_of

T = TypeVar("T")

_STOPPED = (run_pb2.RUN_STATE_PAUSED, run_pb2.RUN_STATE_FAILED)


async def take_assistant(client: ClientCall, turn: TurnRequest, front: run_pb2.Run) -> None:
    """Resolve what a turn names. One that may continue the thread's run gets the version that this run has."""
    names_its_own = front.assistant_id and as_uuid(turn.agent) == front.assistant_id
    if names_its_own and front.state in _STOPPED and turn.may_continue:
        turn.assistant = (await client.read_run(front.id, with_spec=True)).spec.assistant
        turn.has_kept_version = True
    else:
        turn.assistant = await client.api.assistants.resolve(turn.agent, client.caller)
    turn.agent = turn.assistant.agent


async def take_current_version(client: ClientCall, turn: TurnRequest) -> None:
    """A turn that starts a new run after all cannot have a version that has been replaced or deleted."""
    if turn.has_kept_version:
        turn.assistant = await client.api.assistants.resolve(turn.assistant.id, client.caller)
        if turn.assistant.agent != turn.agent:
            raise WrongRunState(f"the assistant {turn.assistant.id} now has another agent; give it an input")


def check_continues(turn: TurnRequest, run: run_pb2.Run) -> None:
    """A run keeps its assistant, so a turn that continues it names that one, or only its agent."""
    if turn.assistant.id not in (run.assistant_id, system_assistant_id(run.agent)):
        whose = f"assistant {run.assistant_id}" if run.assistant_id else f"agent {run.agent!r}"
        raise WrongRunState(f"the thread's run is of the {whose}; continue it with that assistant")


async def read_graph(client: ClientCall, name: str, work: Callable[[str, Graph], Awaitable[T]]) -> T:
    """Give the work an assistant's agent, and its graph. A factory gets the assistant's config."""
    # A schema holds the context's defaults, and a prompt is often one.
    client.guard.grants.require("read_graphs", "read an agent's graph or its schemas")
    assistant = await client.ask(client.api.assistants.for_use, GetAssistantRequest(assistant_id=name))
    await client.api.router.require_local(agent := assistant.agent)
    run, graphs = run_pb2.Run(agent=agent, user_id=client.caller.end_user), client.api.graphs
    spec = RunSpec(submitter=identity_of(client.caller), assistant=None if assistant.system else assistant)
    saver = graphs.saver(client.caller.tenant)
    return await graphs.use("assistants.read", saver, run, spec, lambda graph: work(agent, graph))


async def delete_assistant(request: DeleteAssistantRequest, caller: Principal, api: ApiDependencies) -> None:
    client = ClientCall(api, dataclasses.replace(caller, relayed=True))

    async def delete_sessions(id: str) -> None:
        wanted = ListSessionsRequest(attributes_json=json.dumps({"assistant_id": id}))
        async for page in pages(lambda one: client.ask(api.sessions.search, one), wanted):
            for session in page.sessions:
                with contextlib.suppress(PermissionDenied, SessionNotFound):
                    await client.ask(api.sessions.delete, DeleteSessionRequest(session_id=session.id))

    await api.assistants.delete(request, caller, delete_sessions if request.delete_sessions else None)
