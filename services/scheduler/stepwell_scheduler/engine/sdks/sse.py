"""Cuts a stream of server-sent events into its events, and keeps their bytes."""

import re

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class EventSplitter:
    """Takes a stream in whatever pieces the network gives."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, chunk: bytes | None) -> list[bytes]:
        """Give the events that are now whole. None is the stream's end, which also ends its last event."""
        rest, start, events = self._rest, 0, []
        if chunk is None:
            return [bytes(rest)] if rest else []
        searched = max(len(rest) - 3, 0)
        rest += chunk
        for blank in _BLANK_LINE.finditer(rest, searched):
            events.append(bytes(rest[start : blank.end()]))
            start = blank.end()
        self._rest = rest[start:] if start else rest
        return events


def data_of(event: bytes) -> bytes:
    # Gemini sends an error as bare JSON.
    if event.lstrip().startswith(b"{"):
        return event
    return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")]).strip()
