"""A call in the revisions up to 2025-11-25, where a server asks on the call's own stream.

The client's answer, its cancel and its return after a break are requests of their own, which any scheduler may get. The
SDK's sessions live in one process, so here the ids carry what is needed, and the run is where the requests meet.
"""

import asyncio
import base64
import contextlib
import time
import uuid
from collections.abc import AsyncGenerator
from typing import Any, Self

from mcp import types
from mcp_types.methods import serialize_server_result
from mcp_types.version import is_version_at_least
from pydantic import BaseModel
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.responses import Response

from stepwell._wire.ids import digest
from stepwell._wire.paging import MAX_PAGE_SIZE
from stepwell.errors import InvalidArgument, PermissionDenied, RunNotFound, StepwellError, Unavailable
from stepwell.v1 import run_pb2
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell_scheduler import plain
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.conversation.questions import as_resume
from stepwell_scheduler.app.segments import Segment, cancel_segment, labels_of
from stepwell_scheduler.http_api.following import HEARTBEAT_SECONDS
from stepwell_scheduler.http_api.mcp import forms
from stepwell_scheduler.http_api.mcp.calls import Call, Progress, Stop
from stepwell_scheduler.http_api.mcp.results import refused, result_of
from stepwell_scheduler.http_api.mcp.tools import AgentTool
from stepwell_scheduler.http_api.request import HttpRequest, reply

SESSION_HEADER = "mcp-session-id"
ANSWER_SECONDS = 600.0
"""How long a call stays open for its user to answer. The run waits longer."""

_TAKES_FORMS = ".forms"
_CALL, _UNANSWERED = "mcp_call", "mcp_unanswered"
"""Labels of a segment: the call that opened it, and why the question before it got no answer."""
_REJOIN_MILLISECONDS = 2000
_MAX_EVENT_ID_CHARACTERS = 2000
_OPEN_STATES = (run_pb2.RUN_STATE_QUEUED, run_pb2.RUN_STATE_RUNNING, run_pb2.RUN_STATE_PAUSED)
"""In the order in which a run passes them, so that one that moves on during a search is still found."""


class _Place(BaseModel):
    """Where a call's stream has got to. It is each event's id."""

    id: types.RequestId
    progress_token: types.ProgressToken | None = None
    segment: str
    after: int = 0
    has_asked: bool = False
    """The client has been asked that segment's question."""

    @classmethod
    def read(cls, event_id: str) -> Self:
        try:
            return cls.model_validate_json(base64.urlsafe_b64decode(event_id))
        except ValueError:
            raise InvalidArgument("Last-Event-ID is not one that this server gave; call the tool again") from None

    def as_event_id(self) -> str | None:
        text = base64.urlsafe_b64encode(self.model_dump_json(exclude_defaults=True).encode()).decode()
        return text if len(text) <= _MAX_EVENT_ID_CHARACTERS else None


def new_session_id(capabilities: types.ClientCapabilities) -> str:
    """Nothing is stored under it. It tells clients' request ids apart, and says whether this one can be asked."""
    return uuid.uuid4().hex + _TAKES_FORMS * forms.takes_forms(capabilities)


async def call_tool(
    request: HttpRequest, version: str, tool: AgentTool, id: types.RequestId, params: types.CallToolRequestParams
) -> Response:
    try:
        call = await Call.begin(request, tool, params, {_CALL: _call_label(request, id)})
    except StepwellError as error:
        return reply(_as_response(id, refused(error), version))
    token = (params.meta or {}).get("progress_token")
    return _CallStream(request, version, call, _Place(id=id, progress_token=token, segment=call.segment.id)).response()


async def rejoin(request: HttpRequest, version: str, event_id: str) -> Response:
    place = _Place.read(event_id)
    call = await Call.find(request, place.segment, {})
    call.segment = call.segment._replace(after=min(max(place.after, 0), 2**62))
    return _CallStream(request, version, call, place).response(is_new=False)


async def take_answer(request: HttpRequest, message: types.JSONRPCResponse | types.JSONRPCError) -> None:
    """Resume the run under the checks of whoever sent the answer. One that comes too late is passed over."""
    segment_id, _, question_id = str(message.id).partition(":")
    call = await Call.find(request, segment_id, {})
    stop = await call.waiting()
    if not (stop and (question := next((one for one in stop.questions if one.id == question_id), None))):
        return
    labels = labels_of(await call.client.read_run(stop.run.id, with_labels=True), call.segment.number)
    call.labels = {_CALL: labels.get(_CALL)}
    if not question.may_answer:
        raise PermissionDenied("this credential may not end the run's pause; an approval needs the role approver")
    try:
        await call.resume(stop.run, as_resume([question], {question.id: forms.answer_in(_response(message), question)}))
    except (InvalidArgument, PermissionDenied) as error:
        # The stream may be at another scheduler. With no answer the run pauses again, and that stream finds the label.
        call.labels[_UNANSWERED] = str(error)[:1000]
        await call.resume(stop.run, None)


async def cancel(request: HttpRequest, id: types.RequestId) -> None:
    """Look for the call's run among the caller's newest open ones. The protocol lets a cancel go unheeded."""
    client, label = request.client, _call_label(request, id)
    for state in _OPEN_STATES if label else ():
        page = await client.ask(client.api.runs.search, ListRunsRequest(state=state, page_size=MAX_PAGE_SIZE))
        for segment in await asyncio.gather(*(_opened_by(client, run.id, label) for run in page.runs)):
            if segment:
                await cancel_segment(client, segment)
                return


class _CallStream:
    """The events of one call, from a place up to its result."""

    def __init__(self, request: HttpRequest, version: str, call: Call, place: _Place) -> None:
        self._version = version
        self._call = call
        self._place = place
        self._takes_forms = request.headers.get(SESSION_HEADER, "").endswith(_TAKES_FORMS)
        self._can_rejoin = False

    def response(self, *, is_new: bool = True) -> Response:
        self._can_rejoin = not is_new
        return EventSourceResponse(self._events(is_new), ping=HEARTBEAT_SECONDS)

    async def _events(self, is_new: bool) -> AsyncGenerator[ServerSentEvent, None]:
        call = self._call
        # The clients of earlier revisions fail on an event with no message.
        if is_new and is_version_at_least(self._version, "2025-11-25"):
            yield self._event(None)
        try:
            async with contextlib.aclosing(self._messages()) as messages:
                async for message in messages:
                    if isinstance(message, types.CallToolResult):
                        result = message
                    else:
                        yield self._event(message)
        except Unavailable:
            if self._can_rejoin:
                return
            run = run_pb2.Run(id=call.segment.run_id, session_id=call.segment.session_id, segment=call.segment.number)
            run.state = run_pb2.RUN_STATE_RUNNING
            result = result_of(call.tool, run)
        except StepwellError as error:
            result = refused(error)
        yield self._event(_as_response(self._place.id, result, self._version))

    async def _messages(self) -> AsyncGenerator[dict[str, Any] | types.CallToolResult, None]:
        call, place = self._call, self._place
        while True:
            is_awaited = not place.has_asked or await self._wait_for_answer()
            async with contextlib.aclosing(call.follow(with_progress=place.progress_token is not None)) as items:
                async for item in items:
                    if isinstance(item, Progress):
                        params = {"progressToken": place.progress_token, "progress": item.number}
                        yield {"method": "notifications/progress", "params": params | {"message": item.message}}
                    else:
                        stop = item
            if not (is_awaited and (asking := self._asking(stop))):
                yield result_of(call.tool, *stop, call.note)
                return
            place.has_asked = True
            yield asking

    def _asking(self, stop: Stop) -> dict[str, Any] | None:
        """Ask one question at a time, since each answer opens the run's next segment."""
        for question in stop.questions if self._takes_forms else ():
            if request := forms.as_request(question, self._version):
                body = request.model_dump(by_alias=True, exclude_none=True, exclude={"params": {"mode"}})
                return {"id": f"{self._call.segment.id}:{question.id}", **body}
        return None

    async def _wait_for_answer(self) -> bool:
        """Say whether the run got one, from this client or from anyone else, or else has ended."""
        call, start = self._call, time.monotonic()
        asked = call.segment.number
        while (waited := time.monotonic() - start) < ANSWER_SECONDS:
            if call.client.api.host.closing.is_set():
                raise Unavailable("this scheduler is stopping; call again")
            with contextlib.suppress(Unavailable):
                found = await call.client.read_run(call.segment.run_id, with_labels=True)
                if (found.run.run.state, found.run.run.segment) != (run_pb2.RUN_STATE_PAUSED, asked):
                    why = labels_of(found, asked + 1).get(_UNANSWERED) if asked + 1 in found.labels_json else None
                    call.note = f"The run was not answered: {why}." if why else ""
                    # Until the next question, a client that rejoins must find this label again.
                    if not why:
                        call.segment, self._place.has_asked = call.segment._replace(number=found.run.run.segment), False
                    return not why
            await asyncio.sleep(min(0.05 + waited / 4, 1.0))
        call.note = "The run was not answered in time."
        return False

    def _event(self, message: dict[str, Any] | None) -> ServerSentEvent:
        self._place.segment, self._place.after = self._call.segment.id, self._call.segment.after
        id = None if message and "result" in message else self._place.as_event_id()
        self._can_rejoin |= bool(id)
        data = plain.to_json({"jsonrpc": "2.0", **message}).decode() if message else ""
        return ServerSentEvent(data, event="message", id=id, retry=_REJOIN_MILLISECONDS)


def _as_response(id: types.RequestId, result: types.CallToolResult, version: str) -> dict[str, Any]:
    dumped = result.model_dump(by_alias=True, mode="json", exclude_none=True)
    return {"jsonrpc": "2.0", "id": id, "result": serialize_server_result("tools/call", version, dumped)}


def _response(message: types.JSONRPCResponse | types.JSONRPCError) -> types.ElicitResult:
    if isinstance(message, types.JSONRPCError):
        raise InvalidArgument("the client could not ask its user")
    try:
        return types.ElicitResult.model_validate(message.result)
    except ValueError:
        raise InvalidArgument("the client's response is not the result of an elicitation") from None


def _call_label(request: HttpRequest, id: types.RequestId) -> str:
    """Without a session, one client's request id could be any other's."""
    session = request.headers.get(SESSION_HEADER)
    return digest(session, str(id)).hex() if session else ""


async def _opened_by(client: ClientCall, run_id: str, label: str) -> Segment | None:
    with contextlib.suppress(RunNotFound):
        found = await client.read_run(run_id, with_labels=True)
        if labels_of(found, (run := found.run.run).segment).get(_CALL) == label:
            return Segment(run.session_id, run.id, run.segment)
    return None
