"""The list of sessions, and one session's transcript, runs and checkpoints."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from stepwell.errors import UnknownAgent
from stepwell.v1 import session_pb2 as pb
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell_observer.console import messages
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.rendering import number_in, render
from stepwell_observer.console.runs import read_page

_PAGE_MESSAGES = 60
_PAGE_CHECKPOINTS = 15
_LATEST_RUNS = 8


async def show_list(request: Request) -> Response:
    token = request.query_params.get("page", "")
    page = await ApiClient(request).sessions.ListSessions(pb.ListSessionsRequest(page_token=token))
    return render(request, "sessions.html", sessions=page.sessions, older=page.next_page_token)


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
        state, problem = await _read_state(request), ""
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
        transcript=[messages.read(message) for message in said[start:end]],
        start=start,
        end=end,
        total=len(said),
        size=_PAGE_MESSAGES,
        rest=rest,
        runs=runs,
        checkpoints=history.checkpoints,
        older=history.next_page_token,
    )


async def export_state(request: Request) -> Response:
    return Response((await _read_state(request)).values_json, media_type="application/json")


async def _read_state(request: Request) -> pb.GraphState:
    query = request.query_params
    wanted = pb.GetStateRequest(session_id=query.get("id", ""), checkpoint_id=query.get("checkpoint", ""))
    return (await ApiClient(request).sessions.GetState(wanted)).state
