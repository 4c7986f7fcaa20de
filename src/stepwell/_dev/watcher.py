"""Tells when something has changed in some folders."""

import contextlib
import threading
import time
from pathlib import Path

import watchfiles

_QUIET_MS = 50
"""A burst of changes, such as an editor's save, is over after this long with none."""
_LONGEST_BURST_MS = 1000
_LOOK_SECONDS = 1.0


class Watcher:
    """Watches folders, but not those below them, so that it never walks a virtual environment or node_modules."""

    def __init__(self) -> None:
        self._folders: set[Path] = set()
        self._changed = threading.Event()
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._looked_at = 0.0

    def watch(self, folders: set[Path]) -> None:
        """Watch these folders, and no others."""
        if folders != self._folders:
            self._stop.set()
            self._folders, self._stop = folders, threading.Event()
            thread = threading.Thread(target=self._run, args=[folders, self._stop], name="watcher", daemon=True)
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            thread.start()

    def should_look(self) -> bool:
        """Say whether to look at the files: after a change, and each second, since some file systems tell of none."""
        if not self._changed.is_set() and time.monotonic() < self._looked_at + _LOOK_SECONDS:
            return False
        self._changed.clear()
        self._looked_at = time.monotonic()
        return True

    def close(self) -> None:
        self._stop.set()
        # A thread that is still in watchfiles' native code would abort the interpreter's exit.
        for thread in self._threads:
            thread.join()

    def _run(self, folders: set[Path], stop: threading.Event) -> None:
        # A folder may be gone, or the system's watches used up.
        with contextlib.suppress(OSError, RuntimeError):
            for _ in watchfiles.watch(
                *folders,
                watch_filter=None,
                recursive=False,
                step=_QUIET_MS,
                debounce=_LONGEST_BURST_MS,
                stop_event=stop,
                raise_interrupt=False,
            ):
                self._changed.set()
