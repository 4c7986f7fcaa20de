"""Lists tasks. A2A orders them by their last change and state by their start, so each window of runs is sorted here."""

import asyncio
import base64
import contextlib
import json
from typing import NamedTuple, Self

from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, MAX_LIST_TASKS_PAGE_SIZE

from stepwell._wire.paging import bad_page_token
from stepwell.errors import InvalidArgument, RunNotFound, SessionNotFound
from stepwell.v1.run_pb2 import Run
from stepwell.v1.scheduler_pb2 import GetRunRequest, ListRunsRequest
from stepwell_scheduler.a2a_api.call import A2aCall
from stepwell_scheduler.a2a_api.tasks import STATES, as_task, history_length
from stepwell_scheduler.app.client_call import ClientCall

_WINDOW = 200
_RUN_STATES = {task: run for run, task in STATES.items()}
_END_OF_TIME = 2**53


class _Place(NamedTuple):
    """Where a page begins. Times are in microseconds."""

    until: int = 0
    """Runs from then on are left out, so that new ones do not move the first window."""
    window: str = ""
    changed: int = _END_OF_TIME
    id: str = ""

    @classmethod
    def of(cls, token: str) -> Self:
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(base64.urlsafe_b64decode(token)):
                case [int(until), str(window), int(changed), str(id)] if 0 <= until < _END_OF_TIME and window.isascii():
                    return cls(until, window, changed, id)
        raise bad_page_token(token)

    @property
    def token(self) -> str:
        return base64.urlsafe_b64encode(json.dumps(self).encode()).decode()


async def list_tasks(call: A2aCall, request: a2a.ListTasksRequest) -> a2a.ListTasksResponse:
    client, length = call.client, history_length(request) or 0
    size = request.page_size if request.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    if not 1 <= size <= MAX_LIST_TASKS_PAGE_SIZE:
        raise InvalidArgument(f"pageSize is {size}; give one from 1 to {MAX_LIST_TASKS_PAGE_SIZE}")
    if request.status not in a2a.TaskState.values():
        raise InvalidArgument(f"status is {request.status}, which is no state of a task")
    place = _Place.of(request.page_token) if request.page_token else _Place()
    wanted = ListRunsRequest(agent=await call.agent(), session_id=request.context_id, page_size=_WINDOW)
    response = a2a.ListTasksResponse(page_size=size)
    if request.status:
        if request.status not in _RUN_STATES:
            return response
        wanted.state = _RUN_STATES[request.status]
    if place.until:
        wanted.until_time.FromMicroseconds(place.until)
    wanted.page_token = place.window
    try:
        window = await client.ask(client.api.runs.search, wanted)
    except SessionNotFound:
        return response

    # Not ToMicroseconds, which raises for a time that is out of range.
    since = request.status_timestamp_after.seconds * 10**6 + request.status_timestamp_after.nanos // 1000
    runs = sorted((run for run in window.runs if _order(run)[0] >= since), key=_order, reverse=True)
    left = [run for run in runs if _order(run) < (place.changed, place.id)]
    if left[size:]:
        until = place.until or 1 + max(run.create_time.ToMicroseconds() for run in window.runs)
        response.next_page_token = _Place(until, place.window, *_order(left[size - 1])).token
    elif window.next_page_token:
        response.next_page_token = _Place(place.until, window.next_page_token).token
    response.total_size = len(runs)
    if place.window or window.next_page_token:
        wanted.count, wanted.page_token = True, ""
        wanted.ClearField("until_time")
        response.total_size = (await client.ask(client.api.runs.search, wanted)).count
    tasks = await asyncio.gather(*(_listed(client, run, length, request.include_artifacts) for run in left[:size]))
    response.tasks.extend(filter(None, tasks))
    return response


async def _listed(client: ClientCall, run: Run, length: int, with_artifacts: bool) -> a2a.Task | None:
    """Give None for a run that has been deleted since it was listed."""
    with contextlib.suppress(RunNotFound):
        if length or with_artifacts:
            run = await client.ask(client.api.runs.get, GetRunRequest(run_id=run.id))
        task = await as_task(client, run, length)
        if not with_artifacts:
            task.ClearField("artifacts")
        return task
    return None


def _order(run: Run) -> tuple[int, str]:
    return run.update_time.ToMicroseconds(), run.id
