"""The list of runs."""

from collections.abc import Mapping
from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire.names import numbers_of
from stepwell.errors import InvalidArgument
from stepwell.v1.run_pb2 import Run, RunReason, RunState
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.rendering import render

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
        api, query = ApiClient(request), request.query_params
        runs, older = await read_page(api, search_of(query))
        # An id may end in a space, but one that was pasted more often has gained it.
        if not (runs or older) and (trimmed := {name: text.strip() for name, text in query.items()}) != dict(query):
            runs, older = await read_page(api, search_of(trimmed))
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


def search_of(query: Mapping[str, str]) -> ListRunsRequest:
    search = ListRunsRequest(page_size=_PAGE_SIZE, stalled=bool(query.get("stalled")))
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


ROUTES = {"GET /runs": show_list}
