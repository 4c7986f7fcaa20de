"""Each version of each agent, and how its runs have fared."""

from datetime import UTC, datetime, timedelta

from starlette.requests import Request
from starlette.responses import Response

from stepwell.v1.scheduler_pb2 import GetRingRequest, ListVersionsRequest
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.rendering import number_in, render

_PAGE_SIZE = 100
_MOST_DAYS = 365
_MEASURED_RUNS = 1000


async def served_agents(api: ApiClient) -> list[str]:
    return sorted({agent for member in (await api.runs.GetRing(GetRingRequest())).members for agent in member.agents})


async def show(request: Request) -> Response:
    days, start = min(number_in(request, "days", 1), _MOST_DAYS), number_in(request, "start", 0)
    wanted = ListVersionsRequest(agent=request.query_params.get("agent", ""), max_runs=_MEASURED_RUNS)
    wanted.since_time.FromDatetime(datetime.now(UTC) - timedelta(days=days))
    found, end = await ApiClient(request).runs.ListVersions(wanted), start + _PAGE_SIZE
    versions, since = found.versions, found.since_time if found.HasField("since_time") else None
    return render(
        request,
        "versions.html",
        versions=versions[start:end],
        days=days,
        since=since,
        following=versions[end:] and end,
    )


ROUTES = {"GET /versions": show}
