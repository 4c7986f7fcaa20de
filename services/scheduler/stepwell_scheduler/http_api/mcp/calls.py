"""A call of a tool as a run: starting it, answering it and following it, in every revision of the protocol.

A call keeps nothing here. What a client brings back names a run, and is checked as any request for that run is.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple, Self

from mcp import types

from stepwell._wire.ids import check_id
from stepwell.errors import InvalidArgument, Unavailable, WrongRunState
from stepwell.v1 import run_pb2
from stepwell.v1.run_pb2 import Run
from stepwell.v1.scheduler_pb2 import WaitRunRequest, WatchRunRequest
from stepwell_scheduler.app.conversation.questions import Question, as_resume, questions_of
from stepwell_scheduler.app.segments import Segment, find_segment
from stepwell_scheduler.app.turn_request import TurnRequest
from stepwell_scheduler.app.turns import start_turn
from stepwell_scheduler.http_api.mcp.results import progress_of
from stepwell_scheduler.http_api.mcp.tools import AgentTool, Resume, Start, find_tool
from stepwell_scheduler.http_api.request import HttpRequest

REQUEST_ID_KEY = "stepwell/request_id"
"""The key of a call's `_meta` that makes the call safe to send again."""

_PASSED = "The answer was not used, since the run no longer waited at that question."
_WAKING_SECONDS = 5.0
_RETRY_SECONDS = 0.5


class Progress(NamedTuple):
    """One notification. The number is the event's sequence, so it also grows across schedulers."""

    number: int
    message: str


class Stop(NamedTuple):
    """A run that has ended or paused, with what it then asks."""

    run: Run
    questions: list[Question]


class Call:
    """One caller's call of one tool, once it has a run."""

    def __init__(self, request: HttpRequest, tool: AgentTool, segment: Segment, labels: dict[str, Any]) -> None:
        self.client = request.client
        self.tool = tool
        self.segment = segment
        self.labels = labels
        """These go on each segment that the call opens."""
        self.note = ""
        """What the result should say besides."""
        self.has_resumed = False
        self._request = request

    @classmethod
    async def begin(
        cls, request: HttpRequest, tool: AgentTool, params: types.CallToolRequestParams, labels: dict[str, Any]
    ) -> Self:
        match tool.read(params.arguments or {}):
            case Start(input, session_id):
                turn = TurnRequest(agent=tool.name, input=input, session_id=session_id, creates_session=True)
                turn.request_id, turn.headers, turn.labels = request_id_in(params), request.configurable, dict(labels)
                return cls(request, tool, await start_turn(request.client, turn), labels)
            case Resume(segment_id, answer):
                call = await cls.find(request, segment_id, labels, tool)
                if answer is not None:
                    await call.take_argument(answer)
                return call

    @classmethod
    async def find(
        cls, request: HttpRequest, segment_id: str, labels: dict[str, Any], tool: AgentTool | None = None
    ) -> Self:
        segment, found = await find_segment(request.client, segment_id, None)
        tool = tool or await find_tool(request.client, found.run.run.agent)
        if tool is None or tool.name != found.run.run.agent:
            raise InvalidArgument(f"run {segment.id} is not of this tool; continue it with the tool that started it")
        return cls(request, tool, segment, labels)

    async def waiting(self) -> Stop | None:
        """Give None unless the run is still paused where this call left it."""
        run = await self.read()
        if (run.state, run.segment) != (run_pb2.RUN_STATE_PAUSED, self.segment.number):
            return None
        return Stop(run, await questions_of(self.client, run))

    async def read(self) -> Run:
        """Give the run without its output."""
        return (await self.client.read_run(self.segment.run_id)).run.run

    async def resume(self, run: Run, answers: dict[str, Any] | None) -> None:
        """Of two answers to one pause only the first counts, so a repeat cannot answer the run's next question."""
        turn = TurnRequest(agent=run.assistant_id or run.agent, session_id=run.session_id, resume=answers)
        turn.headers, turn.labels = self._request.configurable, dict(self.labels)
        try:
            self.segment = await start_turn(self.client, turn, paused=self.segment)
        except WrongRunState:
            self.note = _PASSED
        else:
            self.has_resumed = True

    async def follow(self, *, with_progress: bool) -> AsyncGenerator[Progress | Stop, None]:
        """The last item is the Stop. An outage of state is waited out, so Unavailable means a scheduler's stop."""
        deadline = None
        while True:
            try:
                async with contextlib.aclosing(self._until_stopped(with_progress)) as items:
                    async for item in items:
                        if isinstance(item, Progress):
                            yield item
                        else:
                            run = item
                stop = Stop(run, await questions_of(self.client, run))
            except Unavailable:
                if self.client.api.host.closing.is_set():
                    raise
            else:
                # The gateway wakes a run a moment after its approvals have been decided.
                is_waking = run.reason == run_pb2.RUN_REASON_APPROVAL and "pause" in (q.kind for q in stop.questions)
                deadline = deadline or time.monotonic() + _WAKING_SECONDS
                if not is_waking or time.monotonic() > deadline:
                    self.segment = self.segment._replace(number=run.segment)
                    yield stop
                    return
            await asyncio.sleep(_RETRY_SECONDS)

    async def _until_stopped(self, with_progress: bool) -> AsyncGenerator[Progress | Run, None]:
        runs, id = self.client.api.runs, self.segment.run_id
        if not with_progress:
            yield await self.client.ask(runs.wait, WaitRunRequest(run_id=id))
            return
        request = WatchRunRequest(run_id=id, after_sequence=self.segment.after)
        async with contextlib.aclosing(self.client.stream(runs.watch, request)) as responses:
            async for response in responses:
                for event in response.events:
                    self.segment = self.segment._replace(after=event.sequence)
                    if event.segment >= self.segment.number and (message := progress_of(event)):
                        yield Progress(event.sequence, message)
                if response.HasField("run"):
                    yield response.run

    async def take_argument(self, answer: Any) -> None:
        """A model writes a tool's arguments, so they decide nothing that Stepwell has left to a person."""
        if not (stop := await self.waiting()):
            self.note = _PASSED
        elif stop.run.reason != run_pb2.RUN_REASON_INTERRUPT:
            self.note = "The answer was not used, since an argument cannot end this kind of pause."
        else:
            await self.resume(stop.run, as_resume(stop.questions, answer))


def request_id_in(params: types.CallToolRequestParams) -> str:
    request_id = dict(params.meta or {}).get(REQUEST_ID_KEY, "")
    if not isinstance(request_id, str):
        raise InvalidArgument(f"{REQUEST_ID_KEY} must be a string, such as a new UUID")
    return check_id(REQUEST_ID_KEY, request_id)
