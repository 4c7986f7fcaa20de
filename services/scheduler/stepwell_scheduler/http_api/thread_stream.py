"""The stream of a whole thread: its runs' frames, one run after another, and the edits of its state.

An event's id says how far the client has come in each of the two, so any scheduler can go on from there.
"""

import contextlib
import re
from collections.abc import AsyncGenerator, Collection
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote, urlencode

import orjson
from pydantic import BeforeValidator
from starlette.responses import Response

from stepwell.errors import CheckpointNotFound, RunNotFound
from stepwell_scheduler.app import segments
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.app.thread_segments import Position, Started, ThreadSegments
from stepwell_scheduler.app.thread_states import ThreadState, read_states
from stepwell_scheduler.http_api import states
from stepwell_scheduler.http_api.following import Events, as_event
from stepwell_scheduler.http_api.frames import START, Frames, Place
from stepwell_scheduler.http_api.request import HttpRequest
from stepwell_scheduler.storage.records import ROOT, read_header

_DONE: Place = (10**15, 0, 0)
"""The place of a segment's last event, which comes after all its frames."""
_ID = re.compile(r"(\d{1,15})_([0-9a-f-]{0,36})_(\d{1,9})_(?:(\d{1,16})-(\d{1,2})-(\d{1,9}))?_([\w-]{0,64})", re.ASCII)

_Modes = Annotated[
    list[Literal["run_modes", "lifecycle", "state_update"]],
    BeforeValidator(lambda modes: modes.split(",") if isinstance(modes, str) else modes),
]


class _Join(Options):
    """The options of a thread's stream. The SDKs give the modes under either name, or both."""

    stream_mode: _Modes = []
    stream_modes: _Modes = []
    after: str = ""
    """Stands for `Last-Event-ID`, for a client that is cut off before its first event."""


class _Cursor(NamedTuple):
    """How far a client has come. Its `str` is an event's id."""

    position: Position = Position()
    place: Place = START
    """The last that it has had of the segment at that position."""
    checkpoint_id: str = ""
    """It has had the edits up to this."""

    def __str__(self) -> str:
        place = "" if self.place == START else "{}-{}-{}".format(*self.place)
        return "_".join(map(str, (*self.position, place, self.checkpoint_id)))


class _Edit(NamedTuple):
    """A checkpoint that an edit of the state has made."""

    ms: float
    id: str


async def join(request: HttpRequest, options: _Join) -> Response:
    client, thread = request.client, request.path["thread"]
    modes = list(dict.fromkeys(options.stream_mode + options.stream_modes)) or ["run_modes"]
    last = request.headers.get("last-event-id") or options.after
    cursor = _read_cursor(last)
    following = await ThreadSegments.open(client, thread, cursor and cursor.position)
    is_unknown = bool(last) and cursor is None
    if cursor is None:
        head = await (await client.checkpoints(thread)).get(ROOT)
        cursor = _Cursor(following.since, START, head.id if head else "")
    query = urlencode({"stream_modes": ",".join(modes), "after": str(cursor)})
    stream = _ThreadFrames(client, thread, following, modes, cursor).events(begins_with_gap=is_unknown)
    return Events(stream, f"/threads/{quote(thread, safe='')}/stream?{query}")


def _read_cursor(id: str) -> _Cursor | None:
    if id in ("-", "-1", "0", "0-0"):
        return _Cursor()
    if not (match := _ID.fullmatch(id)):
        return None
    place = (int(match[4]), int(match[5]), int(match[6])) if match[4] else START
    return _Cursor(Position(int(match[1]), match[2], int(match[3])), place, match[7])


class _ThreadFrames:
    """Makes a thread's events for one client."""

    def __init__(
        self, client: ClientCall, thread: str, following: ThreadSegments, modes: Collection[str], cursor: _Cursor
    ) -> None:
        self._client = client
        self._thread = thread
        self._following = following
        self._modes = modes
        self._cursor = cursor
        self._scanned = cursor.checkpoint_id

    async def events(self, *, begins_with_gap: bool) -> AsyncGenerator[bytes, None]:
        if begins_with_gap:
            yield self._event("gap", {"reason": "unknown_id"})
        while True:
            # Edits first: a run that starts between the two reads must not come before an earlier edit.
            edits = await self._new_edits() if "state_update" in self._modes else []
            started = await self._following.take() if {"run_modes", "lifecycle"} & {*self._modes} else []
            if started and "state_update" in self._modes:
                edits += await self._new_edits()
            changes: list[_Edit | Started] = [*edits, *started]
            for one in sorted(changes, key=_time_of):
                if isinstance(one, Started):
                    # A run that is deleted has no more to show.
                    with contextlib.suppress(RunNotFound):
                        async with contextlib.aclosing(self._of_segment(one)) as events:
                            async for event in events:
                                yield event
                elif update := await self._of_edit(one):
                    yield update
            await self._following.changed()

    async def _of_segment(self, started: Started) -> AsyncGenerator[bytes, None]:
        segment, shows_all = started.segment, "run_modes" in self._modes
        last = self._cursor.place if self._cursor.position[1:] == started.position[1:] else START
        if last == _DONE:
            return
        modes = (started.labels.get("stream_mode") or ["values"]) if shows_all else []
        view, subgraphs = await segments.view_of(self._client, segment), started.labels.get("stream_subgraphs", False)
        frames = Frames(self._client, segment, view, modes, subgraphs=subgraphs)
        async with contextlib.aclosing(frames.after(last)) as following:
            async for place, name, data in following:
                if name == "metadata" or (shows_all and name != "end"):
                    yield self._event(name, data, position=started.position, place=place)
        done = {"status": "run_done", "run_id": segment.id}
        yield self._event("metadata", done, position=started.position, place=_DONE)

    async def _new_edits(self) -> list[_Edit]:
        """Give them oldest first, with times that never fall, whatever the clocks of the schedulers that made them."""
        edits, newest = list[_Edit](), self._scanned
        async for record in (await self._client.checkpoints(self._thread)).scan(ROOT):
            if record.id <= self._scanned:
                break
            newest, header = max(newest, record.id), read_header(record)
            if header.metadata.get("source") == "update" and not record.run_id:
                ms = datetime.fromisoformat(header.checkpoint["ts"]).timestamp() * 1000
                edits.append(_Edit(min(ms, edits[-1].ms) if edits else ms, record.id))
        self._scanned = newest
        return edits[::-1]

    async def _of_edit(self, edit: _Edit) -> bytes | None:
        async def read(thread: ThreadState) -> bytes:
            return states.as_json(thread, await thread.snapshot(subgraphs=False), ())

        with contextlib.suppress(CheckpointNotFound):
            if state := await read_states(self._client, self._thread, ROOT, edit.id, read):
                data = {"state": orjson.Fragment(state), "thread_id": self._thread}
                return self._event("state_update", data, checkpoint_id=edit.id)
        return None

    def _event(self, name: str, data: object, **come_to: Any) -> bytes:
        self._cursor = self._cursor._replace(**come_to)
        return as_event(name, data, str(self._cursor))


def _time_of(one: _Edit | Started) -> float:
    return one.ms if isinstance(one, _Edit) else one.position.ms + 1
