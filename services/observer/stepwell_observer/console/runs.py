"""The list of runs, and the box that finds a run or a session by its id."""

import contextlib
from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stepwell._wire.names import numbers_of
from stepwell.errors import InvalidArgument, RunNotFound, SessionNotFound
from stepwell.v1.run_pb2 import Run, RunReason, RunState
from stepwell.v1.scheduler_pb2 import GetRunRequest, ListRunsRequest
from stepwell.v1.session_pb2 import GetSessionRequest
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.rendering import render, url

_PAGE_SIZE = 50
_MAX_READS = 10
_TEXT_FILTERS = {
    "agent": "agent",
    "user": "user_id",
    "session": "session_id",
    "tool": "tool",
    "version": "agent_version",
    "page": "page_token",
}
_CHOICES = {"state": numbers_of(RunState.DESCRIPTOR), "reason": numbers_of(RunReason.DESCRIPTOR)}


async def show_list(request: Request) -> Response:
    try:
        runs, older = await read_page(ApiClient(request), _search(request))
    except InvalidArgument as error:
        return render(request, "runs.html", 400, choices=_CHOICES, problem=str(error))
    return render(request, "runs.html", runs=runs, older=older, choices=_CHOICES)


async def read_page(api: ApiClient, search: ListRunsRequest) -> tuple[list[Run], str]:
    """Return a page of runs, and the next page's token.

    The API's pages can be short or empty before the last, so several may go into one of the console's.
    """
    runs: list[Run] = []
    size = search.page_size
    for _ in range(_MAX_READS):
        page = await api.runs.ListRuns(search)
        runs += page.runs
        if not page.next_page_token or len(runs) >= size:
            break
        search.page_token, search.page_size = page.next_page_token, size - len(runs)
    return runs, page.next_page_token


async def find(request: Request) -> Response:
    api, text = ApiClient(request), request.query_params.get("id", "")
    if not text:
        return RedirectResponse(url("/"), 303)
    with contextlib.suppress(RunNotFound):
        found = await api.runs.GetRun(GetRunRequest(run_id=text))
        return RedirectResponse(url(f"/runs/{found.run.id}"), 303)
    for id in dict.fromkeys([text, text.strip() or text]):
        with contextlib.suppress(SessionNotFound):
            await api.sessions.GetSession(GetSessionRequest(session_id=id))
            return RedirectResponse(url("/session", id=id), 303)
    return render(request, "not_found.html", 404, text=text)


def _search(request: Request) -> ListRunsRequest:
    query, search = request.query_params, ListRunsRequest(page_size=_PAGE_SIZE)
    for name, field in _TEXT_FILTERS.items():
        setattr(search, field, query.get(name, ""))
    for name, choices in _CHOICES.items():
        if text := query.get(name):
            if text.lower() not in choices:
                raise InvalidArgument(f"{name} is {text[:80]!r}; choose from: {', '.join(choices)}")
            setattr(search, name, choices[text.lower()])
    for name, bound in (("since", search.since_time), ("until", search.until_time)):
        if text := query.get(name):
            try:
                moment = datetime.fromisoformat(text)
                bound.FromDatetime(moment.replace(tzinfo=moment.tzinfo or UTC))
            except (ValueError, OverflowError):
                raise InvalidArgument(f"{name} is {text[:80]!r}; write a time as 2030-01-31T09:00, in UTC") from None
    return search


ROUTES = {"GET /": show_list, "GET /runs": show_list, "GET /find": find}
