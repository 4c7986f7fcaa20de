"""The one stream that all the children's logs share."""

import contextlib
import sys
import threading

from stepwell._wire.lifecycle import MIGRATION_EVENT


class Output:
    """Holds lines back until released, so that a failed start shows its cause alone.

    A migration releases them, since it can take minutes.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: list[bytes] | None = []

    def write(self, line: bytes) -> None:
        with self._lock:
            if self._held is None:
                _emit(line)
            else:
                self._held.append(line)
        if self._held and MIGRATION_EVENT.encode() in line:
            self.release()

    def say(self, text: str) -> None:
        self.write(f"{text}\n".encode(errors="replace"))

    def release(self) -> None:
        with self._lock:
            _emit(b"".join(self._held or ()))
            self._held = None


def _emit(data: bytes) -> None:
    # With the reader gone, the children's pipes must still be drained, or they would block on a log line.
    with contextlib.suppress(OSError), open(sys.stderr.fileno(), "wb", closefd=False) as stream:
        stream.write(data)
