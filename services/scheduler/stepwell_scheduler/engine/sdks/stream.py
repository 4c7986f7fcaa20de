"""Reads a provider's stream of server-sent events, and decides which of them its SDK may have yet."""

import re

from stepwell_scheduler.engine.sdks.call import SdkCall
from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN, Json, Piece, dumps, loads

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_LAST = (Piece.END, Piece.ERROR)


class EventSplitter:
    """Cuts a stream, in whatever pieces the network gives, into whole events."""

    def __init__(self) -> None:
        self._rest = bytearray()

    @property
    def has_whole_line(self) -> bool:
        """Whether the event that has yet to end stops at the end of a line."""
        return self._rest.endswith(b"\n")

    def split(self, chunk: bytes | None) -> list[bytes]:
        """None is the stream's end."""
        rest, start, events = self._rest, 0, []
        if chunk is None:
            self._rest = bytearray()
            return [bytes(rest)] if rest else []
        searched = max(len(rest) - 3, 0)
        rest += chunk
        for blank in _BLANK_LINE.finditer(rest, searched):
            events.append(bytes(rest[start : blank.end()]))
            start = blank.end()
        self._rest = rest[start:] if start else rest
        return events


class StreamReader:
    """Takes one try's stream in whatever pieces the network gives, and keeps each event's bytes as they came."""

    def __init__(self, call: SdkCall, *, hides_usage: bool, may_retry: bool) -> None:
        self.assembler = call.format.assembler(call.request.body)
        self.held: list[bytes] = []
        self.is_over = False
        self.is_readable = True
        self.error: str | None = None
        """The data of the event with which the stream has failed."""
        self._call = call
        self._hides_usage = hides_usage
        self._awaits_verdict = call.withheld
        # Once the SDK has had any of a stream, it is too late for another try.
        self._awaits_text = may_retry
        self._splitter = EventSplitter()

    @property
    def is_holding(self) -> bool:
        return self._awaits_verdict or self._awaits_text

    def feed(self, chunk: bytes | None) -> list[bytes]:
        """Give the events that need not wait. None is the stream's end."""
        call, free = self._call, 0
        self.is_over = chunk is None
        for event in self._splitter.split(chunk):
            piece = self._read(_data_of(event))
            if not (self._hides_usage and piece is Piece.USAGE):
                self.held.append(event)
            # A reader may stop at the reply's end, so the step must end before that.
            self._awaits_verdict |= piece in (Piece.CLOSING, *_LAST) or (piece is Piece.CALL and call.withholds_calls)
            self._awaits_text &= piece is Piece.OTHER
            free = free if self.is_holding else len(self.held)
            if piece in _LAST:
                self.is_over = True
                break
        call.streamed, call.was_streamed = self.assembler.characters, True
        events, self.held = self.held[:free], self.held[free:]
        return events

    def _read(self, data: bytes) -> Piece:
        if not data:
            return Piece.OTHER
        if data.startswith(b"[DONE]"):
            return Piece.END
        try:
            if (piece := self.assembler.add(event := loads(data))) is Piece.ERROR:
                # A response that has failed also holds its output so far, which no guardrail has read.
                trimmed: Json = {"response": self._call.format.packed(event.get("response") or {}) | {"output": []}}
                self.error = dumps(event | trimmed if "response" in event else event)
        except MISSHAPEN:
            piece, self.is_readable = Piece.CALL, False
        return piece


def _data_of(event: bytes) -> bytes:
    # Gemini sends an error as bare JSON.
    if event.lstrip().startswith(b"{"):
        return event
    return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")]).strip()
