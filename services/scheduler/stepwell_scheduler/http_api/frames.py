"""A segment's events as the frames of LangGraph's stream.

The frames are a function of the run's log, read from the segment's start. Any scheduler therefore gives a client that
rejoins the same frames under the same ids, and passes over those that it has had.
"""

import asyncio
import contextlib
import functools
import json
import re
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import orjson

from stepwell.errors import Unavailable
from stepwell.v1 import run_pb2
from stepwell.v1.run_pb2 import Event, Run
from stepwell.v1.scheduler_pb2 import GetRunRequest, WatchRunRequest
from stepwell_scheduler.app import pauses
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.end_users.view import View
from stepwell_scheduler.app.segments import Segment, describe
from stepwell_scheduler.app.thread_states import StreamedStates
from stepwell_scheduler.http_api.messages import Messages, Piece
from stepwell_scheduler.http_api.parts import Part, Parts
from stepwell_scheduler.storage.details import PART_MODES
from stepwell_scheduler.storage.records import INTERRUPT

Place = tuple[int, int, int]
"""An event's sequence, a mode's rank, and a frame's number among those. One mode's ids do not depend on the others."""

START: Place = (0, -1, 0)
_RANKS = {"metadata": 0, "gap": 1, "messages-tuple": 2, "messages": 3, "custom": 4, "updates": 5, "values": 6, "end": 9}
_RANKS |= {"tools": 10, "events": 11, "tasks": 12, "checkpoints": 13, "debug": 14}
_ALWAYS = {"metadata", "gap", "end"}


class Frame(NamedTuple):
    """One event of the stream, with the place from which its id is made."""

    place: Place
    event: str
    data: Any


class _Draft(NamedTuple):
    """A frame that has no place yet."""

    mode: str
    event: str
    namespace: Sequence[str]
    data: Any
    """Or the ref of a state, a `Part` or a function, which is read or called only if the frame is sent."""


def read_place(last_event_id: str) -> Place | None:
    """Read a `Last-Event-ID`, or give None for one that Stepwell did not make."""
    if last_event_id in ("", "-1", "0"):
        return START
    match = re.fullmatch(r"([0-9]{1,15})-([0-9]{1,2})-([0-9]{1,9})", last_event_id)
    return (int(match[1]), int(match[2]), int(match[3])) if match else None


class Frames:
    """Makes the frames of one segment, for one client.

    The events come filtered for the caller. The view does the same for the states that they refer to.
    """

    def __init__(
        self, client: ClientCall, segment: Segment, view: View, modes: Collection[str], *, subgraphs: bool = False
    ) -> None:
        self.ended = False
        self.result: Any = None
        """Once it has ended, what a wait for it gives."""
        self.segment = segment
        self.sequence = 0
        """That of the last event that it has read."""
        self._client = client
        self._view = view
        self._modes = {*modes, *_ALWAYS}
        self._subgraphs = subgraphs
        self._wants_messages = not self._modes.isdisjoint(("messages", "messages-tuple"))
        self._messages = Messages(segment.id, segment.session_id, joins_chunks="messages" in modes)
        self._parts = Parts(segment.id)
        self._states = StreamedStates(client, segment.session_id, view)
        self._state_ref = b""
        self._output_keys: list[str] | None = None
        """Of a graph whose output schema leaves out part of its state."""
        self._interrupts: list[dict[str, Any]] | None = None
        self._error: dict[str, str] | None = None

    async def after(self, last: Place | None) -> AsyncGenerator[Frame, None]:
        if last is None:
            yield Frame(last := START, "gap", {"reason": "unknown_id"})
        if last == START:
            yield Frame((0, 0, 0), "metadata", {"run_id": self.segment.id, "attempt": 1})
        async with contextlib.aclosing(self._events()) as events:
            async for event, run in events:
                self.sequence = event.sequence
                numbers: Counter[str] = Counter()
                drafts = [draft async for draft in self._drafts(event, run) if draft.mode in self._modes]
                for mode, name, namespace, data in sorted(drafts, key=lambda draft: _RANKS[draft.mode]):
                    numbers[mode] += 1
                    place = event.sequence, _RANKS[mode], numbers[mode]
                    if place > last and (self._subgraphs or not namespace):
                        yield await self._frame(place, "|".join((name, *namespace)), data, whole=bool(namespace))
                if self.ended:
                    return

    @property
    def _finds_messages_in_updates(self) -> bool:
        return self._wants_messages and not (self._messages.recorded and self._view.is_whole)

    async def _frame(self, place: Place, event: str, data: Any, *, whole: bool) -> Frame:
        if isinstance(data, Part):
            text, wrapper = await self._states.part(data.data, data.holes), data.wrapper
        elif isinstance(data, bytes):
            text, wrapper = await self._state(data, whole=whole), None
        else:
            return Frame(place, event, data() if callable(data) else data)
        if not text:
            return Frame(place, "gap", _EXPIRED.data)
        shown = orjson.Fragment(text)
        return Frame(place, event, wrapper | {"payload": shown} if wrapper else shown)

    async def _events(self) -> AsyncGenerator[tuple[Event, Run | None], None]:
        """Yield each event, with the run if that has stopped since. An outage of state is waited out."""
        request = WatchRunRequest(run_id=self.segment.run_id, after_sequence=self.segment.after)
        while True:
            try:
                async with contextlib.aclosing(self._client.stream(self._client.api.runs.watch, request)) as responses:
                    async for response in responses:
                        for event in response.events:
                            request.after_sequence = event.sequence
                            yield event, response.run if response.HasField("run") else None
                return
            except Unavailable:
                if self._client.api.host.closing.is_set():
                    raise
                await asyncio.sleep(0.5)

    async def _drafts(self, event: Event, run: Run | None) -> AsyncIterator[_Draft]:
        if event.kind == run_pb2.EVENT_KIND_GAP:
            yield _EXPIRED
        elif event.segment > self.segment.number:
            for draft in await self._end_of_expired():
                yield draft
        elif event.segment < self.segment.number:
            return
        elif event.kind == run_pb2.EVENT_KIND_STATE and event.state >= run_pb2.RUN_STATE_PAUSED:
            for draft in await self._end(event, run):
                yield draft
        elif event.kind == run_pb2.EVENT_KIND_DETAIL:
            for draft in await self._detail(event):
                yield draft
        elif self._subgraphs or not event.namespace or event.kind != run_pb2.EVENT_KIND_UPDATE:
            for draft in self._progress(event):
                yield draft

    def _progress(self, event: Event) -> Iterator[_Draft]:
        match event.kind:
            case run_pb2.EVENT_KIND_CUSTOM:
                yield _Draft("custom", "custom", event.namespace, orjson.Fragment(event.data_json))
            case run_pb2.EVENT_KIND_UPDATE if not event.HasField("data_json"):
                yield _EXPIRED
            case run_pb2.EVENT_KIND_UPDATE:
                update: Any = orjson.Fragment(event.data_json)
                if self._output_keys is not None and not event.namespace and "updates" in self._modes:
                    update = self._as_output(json.loads(event.data_json)) or None
                yield _Draft("updates", "updates", event.namespace, {event.node: update})
                if self._finds_messages_in_updates:
                    yield from self._as_drafts(self._messages.update(event))
            case run_pb2.EVENT_KIND_TOKEN if self._wants_messages:
                yield from self._as_drafts(self._messages.token(event))
            case run_pb2.EVENT_KIND_RESET:
                yield from self._as_drafts(self._messages.reset(json.loads(event.data_json)["step_ids"]))

    async def _detail(self, event: Event) -> list[_Draft]:
        match data := json.loads(event.data_json):
            case {"values": str(text)}:
                ref = bytes.fromhex(text)
                if not event.namespace:
                    if self._finds_messages_in_updates and not self._state_ref:
                        self._messages.know(json.loads(await self._state(ref, whole=True) or "null"))
                    self._state_ref = ref
                return [_Draft("values", "values", event.namespace, ref)]
            case {"claim": True} | {"part": _} if not self._modes.isdisjoint(PART_MODES):
                parts = self._parts.record(event.namespace, data) if "part" in data else self._parts.begin_claim()
                return [_Draft(part.mode, part.mode, part.namespace, part) for part in parts]
            case {"output_keys": keys}:
                self._output_keys = keys
            case {"interrupts": interrupts}:
                self._interrupts = interrupts
            case {"error": error}:
                self._error = error
            case _ if self._wants_messages:
                return list(self._as_drafts(self._messages.detail(event, data)))
        return []

    def _as_drafts(self, pieces: Iterable[Piece]) -> Iterator[_Draft]:
        for namespace, message, metadata, first in pieces:
            yield _Draft("messages-tuple", "messages", namespace, [message, metadata])
            if first:
                yield _Draft("messages", "messages/metadata", (), {message["id"]: {"metadata": metadata}})
            if message["type"] == "AIMessageChunk":
                yield _Draft(
                    "messages", "messages/partial", (), functools.partial(self._messages.so_far, message["id"])
                )
            else:
                yield _Draft("messages", "messages/complete", (), [message])

    async def _end(self, event: Event, run: Run | None) -> list[_Draft]:
        self.ended = True
        run = run or await self._client.ask(self._client.api.runs.get, GetRunRequest(run_id=self.segment.run_id))
        if (run.segment, run.state) != (event.segment, event.state):
            run = Run(id=run.id, segment=event.segment, state=event.state, reason=event.reason)
        if event.state in (run_pb2.RUN_STATE_FAILED, run_pb2.RUN_STATE_CANCELLED):
            self.result = {"__error__": (error := self._error or _error_of(run))}
            return [_Draft("end", "error", (), error)]
        streamed = await self._state(self._state_ref) if self._state_ref else None
        self.result = json.loads(streamed or run.output_json or "null")
        # A run that came by gRPC has recorded no states, and an old one's have expired.
        drafts = [] if streamed or not run.output_json else [_Draft("values", "values", (), self.result)]
        if event.state == run_pb2.RUN_STATE_PAUSED:
            asked = {INTERRUPT: await self._interrupts_of(run)}
            # A breakpoint asks nothing, and clients take the key in a state to mean a question.
            if asked[INTERRUPT]:
                self.result = (self.result if isinstance(self.result, dict) else {}) | asked
                drafts = [_Draft("values", "values", (), self.result)]
            drafts.append(_Draft("updates", "updates", (), asked))
        return [*drafts, _Draft("end", "end", (), None)]

    async def _end_of_expired(self) -> list[_Draft]:
        """All that is left of the segment is how it ended."""
        found = await self._client.read_run(self.segment.run_id, with_phases=True)
        failed = describe(found, self.segment.number)["status"] in ("error", "timeout")
        end = Event(segment=self.segment.number, state=run_pb2.RUN_STATE_FAILED)
        if not failed:
            end.state, end.reason = run_pb2.RUN_STATE_PAUSED, run_pb2.RUN_REASON_INTERRUPT
        return await self._end(end, found.run.run)

    async def _interrupts_of(self, run: Run) -> list[dict[str, Any]]:
        if run.reason != run_pb2.RUN_REASON_INTERRUPT:
            # A run that has gone on since has no agent here, and its open calls are those of a later pause.
            return [await pauses.own_interrupt(self._client, run) if run.agent else pauses.plain_interrupt(run)]
        if self._interrupts is not None:
            return self._interrupts
        return [{"id": one.id, "value": json.loads(one.value_json)} for one in run.interrupts]

    async def _state(self, ref: bytes, *, whole: bool = False) -> bytes | None:
        return await self._states.json(ref, (lambda state: state) if whole else self._as_output)

    def _as_output(self, values: Any) -> Any:
        """Takes a state, an update, or a list of updates."""
        if self._output_keys is None or not isinstance(values, dict | list):
            return values
        if isinstance(values, list):
            return [kept for one in values if (kept := self._as_output(one))]
        return {key: one for key, one in values.items() if key in self._output_keys}


_EXPIRED = _Draft("gap", "gap", (), {"reason": "expired"})


def _error_of(run: Run) -> dict[str, str]:
    if run.state == run_pb2.RUN_STATE_CANCELLED:
        return {"error": "Cancelled", "message": "the run was cancelled"}
    return {"error": run.error.type or "Failed", "message": run.error.message or "the run failed, and was retried"}
