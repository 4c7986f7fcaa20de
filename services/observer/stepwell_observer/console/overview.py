"""The first page: the runs that need a person, and what has been spent today."""

import asyncio
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response

from stepwell.v1 import run_pb2 as pb
from stepwell.v1.usage_pb2 import USAGE_KEY_AGENT, USAGE_KEY_USER, ListUsageRequest
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.formatting import seconds
from stepwell_observer.console.rendering import render
from stepwell_observer.console.runs import search_of
from stepwell_observer.console.urls import url

_COUNTED = 20
"""No search reads more runs than this, however many there are."""
_SPENDERS = 5
_FAILED_SECONDS = 86_400
_GROUPS = {
    "Stuck": {
        "outcome unknown": {"state": "paused", "reason": "outcome_unknown"},
        "out of budget": {"state": "paused", "reason": "budget"},
        "restored": {"state": "paused", "reason": "restored"},
        "queued": {"state": "queued", "stalled": "1"},
    },
    "Overdue": {"overdue": {"state": "running", "stalled": "1"}},
    "Failed": {"failed": {"state": "failed"}},
    "Waiting": {
        "approvals": {"state": "paused", "reason": "approval"},
        "questions": {"state": "paused", "reason": "interrupt"},
        "paused by hand": {"state": "paused", "reason": "requested"},
    },
}
"""For each group, its searches, as filters of the list of runs. Each has an index that gives its order."""


@dataclass(frozen=True)
class Group:
    """Holds the runs that need one kind of attention, the latest to change first."""

    name: str
    runs: list[pb.Run]
    has_more: bool
    lists: dict[str, str]
    """The address of each search that has found something."""


async def show(request: Request) -> Response:
    api, today = ApiClient(request), datetime.now(UTC).date().isoformat()
    groups, (total, users, agents) = await asyncio.gather(
        asyncio.gather(*(_read_group(api, name) for name in _GROUPS)),
        asyncio.gather(
            api.usage.ListUsage(ListUsageRequest(since=today, until=today)),
            api.usage.ListUsage(ListUsageRequest(since=today, until=today, by=[USAGE_KEY_USER], top=_SPENDERS)),
            api.usage.ListUsage(ListUsageRequest(since=today, until=today, by=[USAGE_KEY_AGENT], top=_SPENDERS)),
        ),
    )
    spenders = {"user": users.rows, "agent": agents.rows}
    return render(request, "overview.html", groups=groups, total=total.rows[0], spenders=spenders)


async def _read_group(api: ApiClient, name: str) -> Group:
    searches = _GROUPS[name]
    found = await asyncio.gather(*(_search(api, filters) for filters in searches.values()))
    runs = sorted((run for some, _ in found for run in some), key=lambda run: -seconds(run.update_time))
    lists = {
        label: url("/runs", **filters)
        for (label, filters), (some, has_more) in zip(searches.items(), found, strict=True)
        if some or has_more
    }
    return Group(name, runs, any(has_more for _, has_more in found), lists)


async def _search(api: ApiClient, filters: dict[str, str]) -> tuple[list[pb.Run], bool]:
    search = search_of(filters)
    search.page_size = _COUNTED
    page = await api.runs.ListRuns(search)
    runs, has_more = list(page.runs), bool(page.next_page_token)
    if search.state == pb.RUN_STATE_FAILED:
        runs = [run for run in runs if seconds(run.update_time) > time.time() - _FAILED_SECONDS]
        has_more &= len(runs) == len(page.runs)
    # A parent shows its child's pause as its own, and has dealt with a child's failure or failed itself.
    return [run for run in runs if search.stalled or not run.parent_run_id], has_more


ROUTES = {"GET /": show}
