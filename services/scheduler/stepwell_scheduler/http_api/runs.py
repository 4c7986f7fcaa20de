"""Runs: starting, reading, following and cancelling them."""

import asyncio
from typing import Any, Literal
from urllib.parse import urlencode

from starlette.responses import Response

from stepwell._auth.rules import RULES
from stepwell.errors import RunNotFound
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.run_state_pb2 import ReadRunResponse
from stepwell_scheduler.app import turns
from stepwell_scheduler.app.end_users.view import View
from stepwell_scheduler.app.segments import Segment, describe, labels_of, split_id
from stepwell_scheduler.http_api.following import EventStream, Wait
from stepwell_scheduler.http_api.frames import Frames, read_place
from stepwell_scheduler.http_api.options import Options, Paged, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.run_options import Modes, RunOptions


class _Listing(Paged):
    status: Literal["pending", "running", "error", "success", "timeout", "interrupted"] | None = None


class _Join(Options):
    cancel_on_disconnect: bool = False


class _JoinStream(_Join):
    stream_mode: Modes = []
    checkpoint_id: str = ""
    """A hint. The SDK takes the whole run in its place."""


class _Cancel(Options):
    wait: bool = False
    action: Literal["interrupt"] = "interrupt"


async def create(visit: HttpRequest) -> Response:
    segment = await turns.start(visit, await visit.options(RunOptions))
    found = await _read(visit, segment.run_id)
    return reply(describe(found, segment.number), headers={"Content-Location": segment.path})


async def stream(visit: HttpRequest) -> Response:
    options = await visit.options(RunOptions)
    segment = await turns.start(visit, options)
    return await _stream(
        visit, segment, options.stream_mode, options.stream_subgraphs, options.on_disconnect == "cancel"
    )


async def wait(visit: HttpRequest) -> Response:
    options = await visit.options(RunOptions)
    return await _wait(visit, await turns.start(visit, options), options.on_disconnect == "cancel")


async def get(visit: HttpRequest) -> Response:
    await visit.options(Options)
    segment, found = await _find(visit)
    return reply(describe(found, segment.number))


async def list_runs(visit: HttpRequest) -> Response:
    options, listed = await visit.options(_Listing), list[dict[str, Any]]()
    request = pb.ListRunsRequest(session_id=(await visit.session()).id)
    while len(listed) < options.offset + options.limit:
        page = await visit.call(request)
        for found in await asyncio.gather(*(_read(visit, run.id) for run in page.runs)):
            segments = (describe(found, number) for number in range(found.run.run.segment, 0, -1))
            listed += [one for one in segments if options.status in (None, one["status"])]
        if not page.next_page_token:
            break
        request.page_token = page.next_page_token
    return reply([selected(one, options.select) for one in options.page(listed)])


async def join_stream(visit: HttpRequest) -> Response:
    options = await visit.options(_JoinStream)
    segment, found = await _find(visit)
    labels = labels_of(found, segment.number)
    modes = options.stream_mode or labels.get("stream_mode", [])
    response = await _stream(visit, segment, modes, labels.get("stream_subgraphs", False), options.cancel_on_disconnect)
    last = read_place(visit.request.headers.get("last-event-id", ""))
    response.last = last if last and last[0] <= found.run.last_sequence else None
    return response


async def join(visit: HttpRequest) -> Response:
    options = await visit.options(_Join)
    return await _wait(visit, (await _find(visit))[0], options.cancel_on_disconnect)


async def cancel(visit: HttpRequest) -> Response:
    options = await visit.options(_Cancel)
    segment, _ = await _find(visit)
    run = (await visit.call(pb.CancelRunRequest(run_id=segment.run_id), segment=segment.number)).run
    if options.wait and run.segment == segment.number:
        await visit.call(pb.WaitRunRequest(run_id=run.id))
    return Response(status_code=204 if options.wait else 202)


async def _stream(visit: HttpRequest, segment: Segment, modes: Modes, subgraphs: bool, cancels: bool) -> EventStream:
    modes = list(dict.fromkeys(modes)) or ["values"]
    query = urlencode({"stream_mode": modes, "cancel_on_disconnect": int(cancels)}, doseq=True)
    frames = Frames(visit, segment, await _view(visit, segment), modes, subgraphs=subgraphs)
    return EventStream(visit, segment, frames, f"{segment.path}/stream?{query}", cancels=cancels)


async def _wait(visit: HttpRequest, segment: Segment, cancels: bool) -> Wait:
    location = f"{segment.path}/join?cancel_on_disconnect={cancels:d}"
    return Wait(visit, segment, Frames(visit, segment, await _view(visit, segment), ()), location, cancels=cancels)


async def _view(visit: HttpRequest, segment: Segment) -> View:
    if visit.guard.grants.allows("read_state"):
        return View(visit.guard.grants)
    run = (await visit.read_run(segment.run_id)).run.run
    await visit.require_graph(run.agent)
    return await visit.guard.view_of_run(run)


async def _read(visit: HttpRequest, run_id: str) -> ReadRunResponse:
    return await visit.read_run(run_id, with_phases=True, with_labels=True)


async def _find(visit: HttpRequest) -> tuple[Segment, ReadRunResponse]:
    run_id, number = split_id(visit.path["run"])
    await visit.admit("reading a run", RULES["SchedulerService"]["GetRun"], pb.GetRunRequest(run_id=run_id))
    found = await _read(visit, run_id)
    run = found.run.run
    if number > run.segment or visit.path.get("thread", run.session_id) != run.session_id:
        raise RunNotFound(f"this thread has no run {visit.path['run']!r}")
    return Segment(run.session_id, run.id, number), found
