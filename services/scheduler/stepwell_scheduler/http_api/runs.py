"""The routes that start, read, follow, cancel and delete runs."""

import functools
import uuid
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import urlencode

from pydantic import model_validator
from starlette.responses import Response

from stepwell._wire.ids import derive_run_id, parse_run_id
from stepwell.errors import InvalidArgument, RunNotFound
from stepwell.v1.run_pb2 import RUN_STATE_QUEUED, RUN_STATE_RUNNING
from stepwell.v1.run_state_pb2 import ReadRunResponse
from stepwell.v1.scheduler_pb2 import CancelRunsRequest
from stepwell_scheduler.app import bulk_runs, segments
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.options import Options, read_options
from stepwell_scheduler.app.runs import Batch
from stepwell_scheduler.app.segments import Segment
from stepwell_scheduler.app.turns import start_turn
from stepwell_scheduler.http_api.following import Events, Wait, events_of, result_of, url_of
from stepwell_scheduler.http_api.frames import START, Frames, Place, read_place
from stepwell_scheduler.http_api.options import Paged, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.run_options import Modes, RunOptions
from stepwell_scheduler.http_api.steer_frames import SteerFrames

_STATES = {"pending": [RUN_STATE_QUEUED], "running": [RUN_STATE_RUNNING], "all": [RUN_STATE_QUEUED, RUN_STATE_RUNNING]}


class _Followed(NamedTuple):
    """The segment that a wait or a stream begins with, and the steer whose answer it is for, if any."""

    segment: Segment
    steer_id: str = ""

    def location(self, route: str, **query: Any) -> str:
        query |= {"steer_id": self.steer_id} if self.steer_id else {}
        return f"{url_of(self.segment)}/{route}?{urlencode(query, doseq=True)}"


class _Listing(Paged):
    """The options of a list of a thread's runs."""

    status: Literal["pending", "running", "error", "success", "timeout", "interrupted"] | None = None


class _Join(Options):
    """The options of a wait for a run that has started already."""

    cancel_on_disconnect: bool = False
    steer_id: str = ""
    """It is in the `Location` of a steer's wait or stream, so that a client that rejoins still gets its answer."""


class _JoinStream(_Join):
    """The options of a stream of a run that has started already."""

    stream_mode: Modes = []
    checkpoint_id: str = ""
    """A hint. The SDK takes the whole run in its place."""


class _Cancel(Options):
    """The options of a cancel."""

    wait: bool = False
    action: Literal["interrupt", "rollback"] = "interrupt"


class _CancelMany(Options):
    """The options of a cancel of a thread's runs by their ids, or of all runs by their status."""

    status: Literal["pending", "running", "all"] | None = None
    thread_id: str = ""
    run_ids: list[str] = []
    action: Literal["interrupt", "rollback"] = "interrupt"

    @model_validator(mode="after")
    def _take_status_or_ids(self) -> Self:
        if (self.thread_id or self.run_ids) if self.status else not (self.thread_id and self.run_ids):
            raise InvalidArgument("give either a status, or both a thread_id and run_ids")
        return self


class _Batch(Options):
    """A body that is a list of requests for runs, each with a thread of its own."""

    body: list[Any]


async def create(request: HttpRequest, options: RunOptions) -> Response:
    segment = (await _start(request, options)).segment
    return reply(await segments.read_segment(request.client, segment), headers={"Content-Location": url_of(segment)})


async def create_batch(request: HttpRequest, options: _Batch) -> Response:
    async def check(client: ClientCall, member: Any, batch: Batch) -> None:
        if not isinstance(member, dict):
            raise InvalidArgument("it must be a JSON object")
        # The JavaScript SDK sends the assistant under both its names.
        member.pop("assistantId", None)
        turn = read_options(RunOptions, member).as_turn(None, ())
        turn.headers = request.configurable
        await start_turn(client, turn, batch)

    runs = await bulk_runs.submit_batch(request.client, options.body, check, takes_back=True)
    return reply([await segments.read_segment(request.client, Segment(run.session_id, run.id, 1)) for run in runs])


async def stream(request: HttpRequest, options: RunOptions) -> Response:
    followed, cancels = await _start(request, options), options.on_disconnect == "cancel"
    return await _stream(request.client, followed, options.stream_mode, options.stream_subgraphs, cancels)


async def wait(request: HttpRequest, options: RunOptions) -> Response:
    return await _wait(request.client, await _start(request, options), options.on_disconnect == "cancel")


async def get(request: HttpRequest, _: Options) -> Response:
    segment, found = await _find(request)
    return reply(segments.describe(found, segment.number))


async def list_runs(request: HttpRequest, options: _Listing) -> Response:
    enough = options.offset + options.limit
    listed = await segments.list_segments(request.client, request.path["thread"], options.status, enough)
    return reply([selected(one, options.select) for one in options.page(listed)])


async def join_stream(request: HttpRequest, options: _JoinStream) -> Response:
    segment, found = await _find(request)
    labels = segments.labels_of(found, segment.number)
    modes, subgraphs = options.stream_mode or labels.get("stream_mode", []), labels.get("stream_subgraphs", False)
    last = read_place(request.headers.get("last-event-id", ""))
    last = last if last and (options.steer_id or last[0] <= found.run.last_sequence) else None
    followed = _Followed(segment, options.steer_id)
    return await _stream(request.client, followed, modes, subgraphs, options.cancel_on_disconnect, last)


async def join(request: HttpRequest, options: _Join) -> Response:
    followed = _Followed((await _find(request))[0], options.steer_id)
    return await _wait(request.client, followed, options.cancel_on_disconnect)


async def cancel(request: HttpRequest, options: _Cancel) -> Response:
    segment, _ = await _find(request)
    await segments.cancel_segment(request.client, segment, wait=options.wait, rollback=options.action == "rollback")
    return Response(status_code=204 if options.wait else 202)


async def cancel_many(request: HttpRequest, options: _CancelMany) -> Response:
    wanted = CancelRunsRequest(
        run_ids=options.run_ids,
        states=_STATES[options.status] if options.status else (),
        session_id=options.thread_id,
        rollback=options.action == "rollback",
    )
    if not await bulk_runs.cancel_runs(request.client, wanted, by_segment=True):
        raise RunNotFound("no pending or running run matches")
    return Response(status_code=204)


async def delete(request: HttpRequest, _: Options) -> Response:
    await segments.delete_segment(request.client, (await _find(request))[0])
    return Response(status_code=204)


async def _start(request: HttpRequest, options: RunOptions) -> _Followed:
    turn = options.as_turn(request.path.get("thread"), request.acknowledged)
    turn.headers = request.configurable
    if options.multitask_strategy != "steer" or turn.session_id is None or turn.input is None:
        return _Followed(await start_turn(request.client, turn))
    turn.request_id = uuid.uuid4().hex
    segment = await start_turn(request.client, turn)
    steer_id = derive_run_id(request.client.caller.tenant, segment.session_id, turn.request_id)
    return _Followed(segment, "" if steer_id == segment.run_id else steer_id)


async def _find(request: HttpRequest) -> tuple[Segment, ReadRunResponse]:
    return await segments.find_segment(request.client, request.path["run"], request.path.get("thread"))


async def _stream(
    client: ClientCall, followed: _Followed, modes: Modes, subgraphs: bool, cancels: bool, last: Place | None = START
) -> Events:
    modes = list(dict.fromkeys(modes)) or ["values"]
    location = followed.location("stream", stream_mode=modes, cancel_on_disconnect=int(cancels))
    frames = await _frames(client, followed, modes, subgraphs=subgraphs)
    on_hang_up = functools.partial(_cancel_unended, client, frames) if cancels else None
    return Events(events_of(frames, last), location, followed.segment, on_hang_up)


async def _wait(client: ClientCall, followed: _Followed, cancels: bool) -> Wait:
    location = followed.location("join", cancel_on_disconnect=int(cancels))
    frames = await _frames(client, followed, ())
    on_hang_up = functools.partial(_cancel_unended, client, frames) if cancels else None
    return Wait(result_of(frames), location, followed.segment, on_hang_up)


async def _frames(
    client: ClientCall, followed: _Followed, modes: Collection[str], *, subgraphs: bool = False
) -> Frames | SteerFrames:
    async def frames_of(segment: Segment) -> Frames:
        return Frames(client, segment, await segments.view_of(client, segment), modes, subgraphs=subgraphs)

    first = await frames_of(followed.segment)
    return SteerFrames(client, parse_run_id(followed.steer_id), first, frames_of) if followed.steer_id else first


async def _cancel_unended(client: ClientCall, frames: Frames | SteerFrames) -> None:
    if not frames.ended:
        await segments.cancel_segment(client, frames.segment)
