"""What LangGraph calls a run is one segment of a Stepwell run. Each segment has a UUID of its own."""

import asyncio
import contextlib
import json
import re
from datetime import UTC
from typing import Any, NamedTuple

from stepwell._auth.rules import RULES
from stepwell._wire.assistants import assistant_id_of
from stepwell._wire.ids import parse_run_id
from stepwell._wire.segment_ids import segment_id, segment_number
from stepwell.errors import RunNotFound, SessionNotFound
from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import ReadRunResponse
from stepwell.v1.scheduler_pb2 import CancelRunRequest, DeleteRunRequest, GetRunRequest, ListRunsRequest, WaitRunRequest
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.end_users.view import View

_STATUSES = {
    run_pb2.RUN_STATE_QUEUED: "pending",
    run_pb2.RUN_STATE_RUNNING: "running",
    run_pb2.RUN_STATE_PAUSED: "interrupted",
    run_pb2.RUN_STATE_SUCCEEDED: "success",
    run_pb2.RUN_STATE_FAILED: "error",
    run_pb2.RUN_STATE_CANCELLED: "interrupted",
}


class Segment(NamedTuple):
    """One stretch of a run, from a submission or a resume to the next pause or its end."""

    session_id: str
    run_id: str
    number: int
    after: int = 0
    """An event's sequence that is known to come before all of the segment's."""

    @property
    def id(self) -> str:
        return segment_id(self.run_id, self.number)


async def _split_id(client: ClientCall, text: str, session_id: str | None) -> tuple[str, int]:
    """Give an id by which state finds the run, and the segment's number. Clients may have stored the form `RUN.2`."""
    if match := re.fullmatch(r"(.*)\.([1-9][0-9]{0,8})", text):
        return parse_run_id(match[1]), int(match[2])
    number = segment_number(id := parse_run_id(text))
    if number > 1 and session_id:
        # State would ask SQL, and a thread's present run must stay in reach through an outage of that.
        with contextlib.suppress(SessionNotFound):
            session = await client.session(session_id)
            for run_id in filter(None, (session.active_run_id, session.last_run_id)):
                if segment_id(run_id, number) == id:
                    return run_id, number
    return id, number


def status_of(state: run_pb2.RunState.ValueType, reason: run_pb2.RunReason.ValueType) -> str:
    return "timeout" if reason == run_pb2.RUN_REASON_TIMEOUT else _STATUSES[state]


def labels_of(found: ReadRunResponse, number: int) -> dict[str, Any]:
    """Give what the request that opened a segment said of it. One that no request opened has its forerunner's."""
    latest = max((one for one in found.labels_json if one <= number), default=0)
    return json.loads(found.labels_json[latest]) if latest else {}


def describe(found: ReadRunResponse, number: int) -> dict[str, Any]:
    """Takes a run that was read with its phases and its labels."""
    run, labels, phases = found.run.run, labels_of(found, number), phases_of(found, number)
    start, end = (phases[0], phases[-1]) if phases else (found.run.phases[0],) * 2
    return {
        "run_id": Segment(run.session_id, run.id, number).id,
        "thread_id": run.session_id,
        "assistant_id": assistant_id_of(run),
        "created_at": start.start_time.ToDatetime(UTC),
        "updated_at": end.start_time.ToDatetime(UTC),
        "status": status_of(end.state, end.reason) if phases else "interrupted",
        "metadata": labels.get("metadata", {}),
        "multitask_strategy": labels.get("multitask_strategy", "enqueue"),
    } | ({"next_run_id": run.next_run_id} if run.next_run_id else {})


def phases_of(found: ReadRunResponse, number: int) -> list[Any]:
    """Give one segment's phases. A pause or a failure comes between two segments.

    They are counted from the end, since state keeps only the latest.
    """
    segment, own, later = found.run.run.segment, [], None
    for phase in reversed(found.run.phases):
        segment -= later == run_pb2.RUN_STATE_QUEUED and phase.state >= run_pb2.RUN_STATE_PAUSED
        if segment == number:
            own.append(phase)
        later = phase.state
    return own[::-1]


async def find_segment(client: ClientCall, id: str, session_id: str | None) -> tuple[Segment, ReadRunResponse]:
    """Give the segment with this id, and its run, which must be of this session if one is named."""
    run_id, number = await _split_id(client, id, session_id)
    request = GetRunRequest(run_id=run_id)
    await client.admit("reading a run", RULES["SchedulerService"]["GetRun"], request)
    found = await _read(client, request.run_id)
    run = found.run.run
    if number > run.segment or number in found.run.deleted_segments or session_id not in (None, run.session_id):
        raise RunNotFound(f"this thread has no run {id!r}")
    return Segment(run.session_id, run.id, number), found


async def read_segment(client: ClientCall, segment: Segment) -> dict[str, Any]:
    return describe(await _read(client, segment.run_id), segment.number)


async def list_segments(client: ClientCall, session_id: str, status: str | None, enough: int) -> list[dict[str, Any]]:
    """Describe a session's segments, newest first, until there are enough."""
    request, listed = ListRunsRequest(session_id=(await client.session(session_id)).id), list[dict[str, Any]]()
    while len(listed) < enough:
        page = await client.ask(client.api.runs.search, request)
        for segments in await asyncio.gather(*(_describe_all(client, run.id) for run in page.runs)):
            listed += [one for one in segments if status in (None, one["status"])]
        if not page.next_page_token:
            break
        request.page_token = page.next_page_token
    return listed


async def _describe_all(client: ClientCall, run_id: str) -> list[dict[str, Any]]:
    """Give none for a run that has been deleted since it was listed."""
    try:
        found = await _read(client, run_id)
    except RunNotFound:
        return []
    deleted = set(found.run.deleted_segments)
    return [describe(found, number) for number in range(found.run.run.segment, 0, -1) if number not in deleted]


async def cancel_segment(client: ClientCall, segment: Segment, *, wait: bool = False, rollback: bool = False) -> None:
    """Cancel the run, unless it has gone on to another segment."""
    request = CancelRunRequest(run_id=segment.run_id, rollback=rollback)
    run = await client.ask(client.api.runs.cancel, request, segment=segment.number)
    if wait and not rollback and run.segment == segment.number:
        await client.ask(client.api.runs.wait, WaitRunRequest(run_id=run.id))


async def delete_segment(client: ClientCall, segment: Segment) -> None:
    await client.ask(client.api.runs.delete, DeleteRunRequest(run_id=segment.run_id), segment=segment.number)


async def view_of(client: ClientCall, segment: Segment) -> View:
    """Give what the caller may see of the segment's states."""
    if client.guard.grants.allows("read_state"):
        return View(client.guard.grants)
    run = (await client.read_run(segment.run_id)).run.run
    await client.api.router.require_local(run.agent)
    return await client.guard.view_of_run(run)


async def _read(client: ClientCall, run_id: str) -> ReadRunResponse:
    return await client.read_run(run_id, with_phases=True, with_labels=True)
