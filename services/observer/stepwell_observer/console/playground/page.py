"""The playground's page, and the form that starts or steers a run."""

import asyncio
import contextlib
import json

from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire import user_json
from stepwell.errors import AssistantNotFound, InvalidArgument, PermissionDenied, SessionNotFound, UnknownAgent
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.assistant_pb2 import Assistant, GetAssistantGraphResponse, GetAssistantRequest, ListAssistantsRequest
from stepwell.v1.session_pb2 import GetSessionRequest, Session
from stepwell_observer.console.actions import Done, Submission, action
from stepwell_observer.console.api import ApiClient, if_allowed
from stepwell_observer.console.playground import stream
from stepwell_observer.console.playground.fields import SchemaForm
from stepwell_observer.console.playground.layout import lay_out
from stepwell_observer.console.playground.progress import Progress
from stepwell_observer.console.playground.scene import Scene, latest_run_id, read_graph, read_scene
from stepwell_observer.console.rendering import render
from stepwell_observer.console.run_actions import read_run
from stepwell_observer.console.urls import url
from stepwell_observer.console.versions import served_agents

_LISTED_ASSISTANTS = 200


async def show(request: Request) -> Response:
    api, query = ApiClient(request), request.query_params
    session, scene = Session(id=query.get("session", "")), Scene()
    named = query.get("assistant") or query.get("agent")
    # With an agent, a session that does not exist yet is one to start.
    with contextlib.suppress(*[SessionNotFound] * bool(named)):
        if session.id:
            session = (await api.sessions.GetSession(GetSessionRequest(session_id=session.id))).session
            scene = await read_scene(api, session.id, await latest_run_id(api, session))
    agents, listed = await asyncio.gather(
        served_agents(api),
        if_allowed(api.assistants.ListAssistants(ListAssistantsRequest(page_size=_LISTED_ASSISTANTS))),
    )
    assistants = {one.id: one for one in (listed.assistants if listed else ()) if not one.system}
    if named:
        chosen = await _read_assistant(api, named, agents)
    else:
        chosen = await _read_assistant(api, scene.run.agent or session.agent or min(agents, default=""), agents)
        # A session outlives its assistant.
        with contextlib.suppress(AssistantNotFound, PermissionDenied):
            chosen = await _read_assistant(api, scene.run.assistant_id, agents) if scene.run.assistant_id else chosen
    if not chosen.system:
        assistants[chosen.id] = chosen
    graph = await read_graph(api, chosen.agent if chosen.system else chosen.id)
    return render(
        request,
        "playground/page.html",
        agents=agents,
        assistants=assistants.values(),
        chosen=chosen,
        target={"agent": chosen.agent} if chosen.system else {"assistant": chosen.id},
        session=session,
        run=scene.run,
        graph=graph,
        input=SchemaForm("input", graph.input_schema_json),
        context=_context_form(graph, chosen),
        regions=scene.regions(Progress(graph.shape), lay_out(graph.shape)),
    )


@action
async def send(form: Submission) -> Done:
    graph, steers = await read_graph(form.api, name := form["assistant"] or form["agent"]), bool(form["steer"])
    wanted = pb.SubmitRunRequest(
        agent=form["agent"],
        assistant_id=form["assistant"],
        session_id=form["session"],
        user_id=form["user"].strip(),
        request_id=form.request_id,
        input_json=_input(form, graph, steers),
        config_json=form["config"].strip() or None,
        if_busy=pb.IF_BUSY_STEER if steers else pb.IF_BUSY_ENQUEUE,
        stream=True,
        node_events=True,
    )
    # What an assistant sets need not be filled in, and may be kept from the visitor.
    context = SchemaForm("context", graph.context_schema_json or "{}")
    if (given := context.read(form.fields, is_partial=name != form["agent"])) is not None:
        wanted.context_json = given
    run = (await form.api.runs.SubmitRun(wanted)).run
    location = url("/playground", agent=form["agent"], assistant=form["assistant"], session=run.session_id)
    return Done("It is sent.", location, data={"session": run.session_id})


@action
async def stop(form: Submission) -> Done:
    """The messages that wait to steer the run go with it, or they would start another."""
    run = await read_run(form.api, form["run"])
    await form.api.runs.CancelRuns(pb.CancelRunsRequest(run_ids=[*run.steer_run_ids, run.id]))
    return Done("The run is being stopped.", url("/playground", session=run.session_id))


async def _read_assistant(api: ApiClient, name: str, agents: list[str]) -> Assistant:
    if not name:
        raise UnknownAgent("no agent is served that you may run")
    try:
        return (await api.assistants.GetAssistant(GetAssistantRequest(assistant_id=name))).assistant
    except (AssistantNotFound, PermissionDenied):
        # A handler that confines users to their own assistants hides the agents too, which they can still run.
        if name not in agents:
            raise
        return Assistant(agent=name, name=name, system=True)


def _context_form(graph: GetAssistantGraphResponse, assistant: Assistant) -> SchemaForm | None:
    if not graph.HasField("context_schema_json"):
        return None
    return SchemaForm("context", graph.context_schema_json, json.loads(assistant.context_json or "{}"))


def _input(form: Submission, graph: GetAssistantGraphResponse, steers: bool) -> str:
    """A steer takes only a message."""
    fields = SchemaForm("input", graph.input_schema_json)
    given = None if steers else fields.read(form.fields)
    if not form["message"].strip():
        if given is None and (graph.takes_messages or not fields.is_object):
            raise InvalidArgument("write a message" if graph.takes_messages else "write the input as JSON")
        return given or "{}"
    others = user_json.parse_object("the input", given or "{}")
    if "messages" in others:
        raise InvalidArgument("the input's JSON has messages too; empty either that or the message")
    return json.dumps(others | {"messages": [{"role": "user", "content": form["message"]}]})


ROUTES = {
    "GET /playground": show,
    "GET /playground/events": stream.follow,
    "POST /playground": send,
    "POST /playground/stop": stop,
}
