"""The box that finds a run, a session or a checkpoint by what a page has shown of it."""

import contextlib
import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stepwell._wire import short_ids
from stepwell._wire.paging import MAX_PAGE_SIZE, pages
from stepwell.errors import InvalidArgument, RunNotFound, SessionNotFound
from stepwell.v1.run_pb2 import Run
from stepwell.v1.scheduler_pb2 import GetRunRequest, ListRunsRequest
from stepwell.v1.session_pb2 import (
    SESSION_ORDER_ID,
    Checkpoint,
    GetSessionRequest,
    ListHistoryRequest,
    ListSessionsRequest,
)
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.rendering import render
from stepwell_observer.console.runs import read_page
from stepwell_observer.console.urls import url

_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_SESSION_AND_CHECKPOINT = re.compile(r"(.{1,256}?)\s+((?:checkpoint )?(?:no\. ?|#)?\S+)", re.IGNORECASE)


async def find(request: Request) -> Response:
    return await find_text(request, request.query_params.get("id", ""))


async def find_text(request: Request, text: str) -> Response:
    """The query's `session` is that of the page on which the text was typed, whose checkpoints a number can name."""
    api, bare = ApiClient(request), text.strip().strip(_QUOTES).strip()
    if not text:
        return RedirectResponse(url("/"), 303)
    with contextlib.suppress(RunNotFound):
        found = await api.runs.GetRun(GetRunRequest(run_id=bare))
        return RedirectResponse(url(f"/runs/{found.run.id}"), 303)

    runs: list[Run] = []
    sessions = [id for id in dict.fromkeys([text, text.strip(), bare]) if await _is_session(api, id)][:1]
    if start := short_ids.start_of_id(bare):
        search = ListRunsRequest(short_id=start[: short_ids.SHORT_ID_LENGTH], page_size=MAX_PAGE_SIZE)
        runs = [run for run in (await read_page(api, search))[0] if run.id.startswith(start)]
        # A list clips a session's id, which is often a UUID too.
        wanted = ListSessionsRequest(id_prefix=start, order=SESSION_ORDER_ID, ascending=True)
        sessions = sessions or [one.id for one in (await api.sessions.ListSessions(wanted)).sessions]
    session, name = request.query_params.get("session", ""), bare
    if not sessions and (both := _SESSION_AND_CHECKPOINT.fullmatch(bare)) and await _is_session(api, both[1]):
        session, name = both.groups()
    checkpoints = await _find_checkpoints(api, session, name) if session else []

    places = [url(f"/runs/{run.id}") for run in runs] + [url("/session", id=id) for id in sessions]
    places += [url("/session", id=session, checkpoint=one.id) for one in checkpoints]
    if len(places) == 1:
        return RedirectResponse(places[0], 303)
    if places:
        return render(
            request, "matches.html", text=bare, runs=runs, sessions=sessions, within=session, checkpoints=checkpoints
        )
    is_number = short_ids.checkpoint_number(name) is not None
    return render(request, "not_found.html", 404, text=text, within=session, is_number=is_number)


async def _is_session(api: ApiClient, id: str) -> bool:
    with contextlib.suppress(SessionNotFound, InvalidArgument):
        return bool(await api.sessions.GetSession(GetSessionRequest(session_id=id)))
    return False


async def _find_checkpoints(api: ApiClient, session: str, name: str) -> list[Checkpoint]:
    if not short_ids.may_name_a_checkpoint(name):
        return []
    history = pages(api.sessions.ListHistory, ListHistoryRequest(session_id=session, page_size=MAX_PAGE_SIZE))
    return [one async for page in history for one in page.checkpoints if short_ids.names(name, one.id, one.step)]


ROUTES = {"GET /find": find}
