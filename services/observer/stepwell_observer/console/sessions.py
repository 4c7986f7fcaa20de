"""The list of sessions, and one session's transcript, runs and checkpoints."""

import asyncio
import json

from starlette.requests import Request
from starlette.responses import Response

from stepwell.errors import InvalidArgument, UnknownAgent
from stepwell.v1 import session_pb2 as pb
from stepwell.v1.run_pb2 import RUN_STATE_FAILED, Run
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell_observer.console import messages
from stepwell_observer.console.actions import choice
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.formatting import seconds
from stepwell_observer.console.rendering import number_in, render
from stepwell_observer.console.run_actions import read_run
from stepwell_observer.console.runs import read_page

_PAGE_MESSAGES = 60
_PAGE_CHECKPOINTS = 15
_LATEST_RUNS = 8


async def show_list(request: Request) -> Response:
    try:
        page = await ApiClient(request).sessions.ListSessions(_search(request))
    except InvalidArgument as error:
        return render(request, "sessions.html", 400, problem=str(error))
    return render(request, "sessions.html", sessions=page.sessions, older=page.next_page_token)


def _search(request: Request) -> pb.ListSessionsRequest:
    query = request.query_params
    search = pb.ListSessionsRequest(
        page_token=query.get("page", ""),
        agent=query.get("agent", ""),
        user_id=query.get("user", ""),
        tool=query.get("tool", ""),
        status=choice("status", query.get("status", ""), pb.SessionStatus.DESCRIPTOR),
    )
    if attribute := query.get("attribute", "").strip():
        name, equals, value = attribute.partition("=")
        if not equals:
            raise InvalidArgument("write the attribute as plan=gold for text, or as order:=7 for JSON")
        value = value if name.endswith(":") else json.dumps(value)
        search.attributes_json = f"{{{json.dumps(name.removesuffix(':'))}: {value}}}"
    return search


async def show_session(request: Request) -> Response:
    api, query = ApiClient(request), request.query_params
    session = (await api.sessions.GetSession(pb.GetSessionRequest(session_id=query.get("id", "")))).session
    listing = pb.ListHistoryRequest(
        session_id=session.id, page_size=_PAGE_CHECKPOINTS, page_token=query.get("page", "")
    )
    history, (runs, _) = await asyncio.gather(
        api.sessions.ListHistory(listing),
        read_page(api, ListRunsRequest(session_id=session.id, page_size=_LATEST_RUNS)),
    )
    try:
        state, problem = await read_state(request), ""
    except UnknownAgent as error:
        state, problem = pb.GraphState(values_json="{}"), str(error)
    said, rest = messages.split_state(messages.parse(state.values_json))
    end = min(number_in(request, "before", len(said)), len(said))
    start = max(end - _PAGE_MESSAGES, 0)
    return render(
        request,
        "session.html",
        session=session,
        state=state,
        problem=problem,
        transcript=[(messages.read(message), messages.id_of(message)) for message in said[start:end]],
        current=await _current_run(api, session, runs, state.checkpoint),
        start=start,
        end=end,
        total=len(said),
        size=_PAGE_MESSAGES,
        rest=rest,
        runs=runs,
        checkpoints=history.checkpoints,
        older=history.next_page_token,
    )


async def _current_run(api: ApiClient, session: pb.Session, runs: list[Run], shown: pb.Checkpoint) -> Run | None:
    """Return the run that holds the session, or else its latest if that has failed and no edit has followed it."""
    if not session.active_run_id:
        failed = runs[0] if runs and runs[0].state == RUN_STATE_FAILED else None
        is_edited = failed and not shown.run_id and seconds(shown.create_time) > seconds(failed.update_time)
        return None if is_edited else failed
    listed = next((run for run in runs if run.id == session.active_run_id), None)
    return listed or await read_run(api, session.active_run_id)


async def export_state(request: Request) -> Response:
    return Response((await read_state(request)).values_json, media_type="application/json")


async def read_state(request: Request) -> pb.GraphState:
    query = request.query_params
    wanted = pb.GetStateRequest(session_id=query.get("id", ""), checkpoint_id=query.get("checkpoint", ""))
    return (await ApiClient(request).sessions.GetState(wanted)).state


# A session's id goes in the query, since browsers rewrite a path that holds "." or "..".
ROUTES = {"GET /sessions": show_list, "GET /session": show_session, "GET /session.json": export_state}
