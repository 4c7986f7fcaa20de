"""Joins a provider's adjacent text deltas, since its SDK and LangChain spend about 0.4 ms on each one that they get."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from stepwell_scheduler.concurrency.beat import beat_after
from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN, Format, TextDelta
from stepwell_scheduler.engine.sdks.stream import EventSplitter

_PLAIN_EVENT = re.compile(rb"((?:event:[^\r\n]*\r?\n)?data: ?)(\{[^\r\n]*)(\r\n\r\n|\n\n)")
_UNPACED_SECONDS = 0.025
"""A reply that is over this soon is never waited for."""
_WORTHWHILE_EVENTS = 3


class _Text(NamedTuple):
    """An event that holds only text."""

    match: re.Match[bytes]
    data: Any
    delta: TextDelta


class DeltaJoiner:
    """Takes what has arrived of one stream, and gives the same with fewer events. It holds no whole event back.

    It also says when to read next. While text flows that is on the next beat, and the socket gathers it meanwhile.
    """

    def __init__(self, format: Format) -> None:
        self._format = format
        self._splitter = EventSplitter()
        self._text_began = math.inf
        self._is_off = False
        self._read_at = 0.0
        self._skips = self._skipped = 0

    @property
    def pause(self) -> float:
        """The seconds until the next read."""
        return max(self._read_at - time.monotonic(), 0)

    def join(self, arrived: bytes) -> bytes:
        if self._is_off:
            return arrived
        events = [self._as_text(event) or event for event in self._splitter.split(arrived)]
        if self._splitter.has_whole_line:
            # This server may put no blank line between events, for a client that needs none.
            self._is_off, self._read_at = True, 0.0
            events.append(self.rest())
        elif events:
            self._plan(len(events), is_in_text=isinstance(events[-1], _Text))
        return b"".join(_joined(events))

    def rest(self) -> bytes:
        """Give the beginning of an event that the stream has broken off in."""
        return b"".join(self._splitter.split(None))

    def _plan(self, count: int, *, is_in_text: bool) -> None:
        now, has_paused, self._read_at = time.monotonic(), self._read_at > 0, 0.0
        if has_paused:
            # A slow provider gains nothing by pauses, and a source that moves only while it is read would fall behind.
            self._skips, self._skipped = 0 if count >= _WORTHWHILE_EVENTS else 2 * self._skips + 1, 0
        if not is_in_text:
            return
        self._text_began = min(self._text_began, now)
        self._skipped += 1
        if now > self._text_began + _UNPACED_SECONDS and self._skipped > self._skips:
            self._read_at = beat_after(now)

    def _as_text(self, event: bytes) -> _Text | None:
        try:
            match = _PLAIN_EVENT.fullmatch(event)
            delta = match and self._format.text_delta(data := orjson.loads(match[2]))
            return _Text(match, data, delta) if match and delta and isinstance(delta.text, str) and delta.text else None
        except MISSHAPEN:
            return None


def _joined(events: Iterable[bytes | _Text]) -> Iterator[bytes]:
    run: list[_Text] = []
    for event in (*events, b""):
        if run and not (isinstance(event, _Text) and event.delta.place == run[0].delta.place):
            yield _as_one(run)
            run = []
        if isinstance(event, _Text):
            run.append(event)
        else:
            yield event


def _as_one(run: list[_Text]) -> bytes:
    """The last event stands for all, since it has the latest of any running count."""
    match, data, delta = run[-1]
    if len(run) == 1:
        return match[0]
    delta.holder[delta.key] = "".join([one.delta.text for one in run])
    return match[1] + orjson.dumps(data) + match[3]
