"""Runs a `stepwell` command, and notes which of the project's files it loads and which it writes.

Its first argument is a `Tracking` as JSON. Each note is a line of JSON: the service, a `Use`, a path, its
signature and the time.
"""

import contextlib
import importlib.util
import json
import os
import site
import sys
import sysconfig
import time
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from stepwell._wire.lifecycle import SERVING_EVENT

Signature = tuple[int | str, ...]
"""Differs after any edit. It is empty for a path that does not exist."""

_WRITING = os.O_WRONLY | os.O_RDWR
_OWN_PACKAGES = ("stepwell", "stepwell_scheduler", "stepwell_state", "stepwell_toolgateway", "stepwell_observer")
_INSTALLED = {"site-packages", "dist-packages", "node_modules", ".git"}


class Use(StrEnum):
    """Says what a service did with a path."""

    LOADED = "loaded"
    """It imported or read the file as it started."""
    IMPORTED_LATER = "imported later"
    SEARCHED = "searched"
    """It looked for a module in the folder as it started."""
    WRITTEN = "written"


class Tracking(NamedTuple):
    """Holds where a service's notes go, and which folders' files count."""

    service: str
    notes: str
    folders: list[str]
    """The project's folders. A module counts wherever it is, unless it is installed; other files only in these."""
    ignored: list[str]
    """The beginnings of paths that never count."""

    def command(self) -> list[str]:
        """Return what to run in place of `stepwell`."""
        return [sys.executable, "-P", "-m", "stepwell._dev.tracking", json.dumps(self)]


def signature(path: Path) -> Signature:
    """A folder's is the names in it that could be imported."""
    try:
        if path.is_dir():
            names = (name for name in os.listdir(path) if name.removesuffix(".py").isidentifier())  # noqa: PTH208
            return tuple(sorted(set(names) - {"__pycache__"}))
        status = path.stat()
    except (OSError, ValueError):
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino


class _Tracker:
    """Is an audit hook. It hears of each use before it happens, so an edit just after it is never missed."""

    def __init__(self, tracking: Tracking) -> None:
        self._service = tracking.service
        self._notes = os.open(tracking.notes, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._folders = _beginnings(tracking.folders)
        self._ignored = (*tracking.ignored, *_beginnings(_library_folders()))
        self._noted: set[tuple[Use, str]] = set()
        self._is_loading = True

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.rename", "os.remove", "os.listdir"):
            # An error here would fail the project's own call.
            with contextlib.suppress(Exception):
                by_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
                (self._hear_import if by_import else self._hear_other)(event, arguments)
        elif event == SERVING_EVENT:
            self._is_loading = False

    def _hear_import(self, event: str, arguments: tuple[Any, ...]) -> None:
        path = arguments[0]
        if event == "os.listdir" and self._is_loading:
            self._note(Use.SEARCHED, path)
        elif event == "open" and path.endswith((".py", ".pyc")):
            source = importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
            self._note(Use.LOADED if self._is_loading else Use.IMPORTED_LATER, source)

    def _hear_other(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.rename", "os.remove"):
            half = len(arguments) // 2
            for path, folder in zip(arguments[:half], arguments[half:], strict=True):
                # A name in some open folder, as `shutil.rmtree` gives it, says nothing of where the file is.
                if folder == -1:
                    self._note(Use.WRITTEN, path)
        elif event == "open" and arguments[2] & _WRITING:
            self._note(Use.WRITTEN, arguments[0])
        elif event == "open" and self._is_loading:
            self._note(Use.LOADED, arguments[0])

    def _note(self, use: Use, given: str | bytes | os.PathLike[str]) -> None:
        name = os.path.abspath(os.fsdecode(given))  # noqa: PTH100
        is_module = name.endswith(".py")
        if not (use == Use.SEARCHED or is_module or name.startswith(self._folders)) or name.startswith(self._ignored):
            return
        # Each write of a module is noted, since a person may edit it too.
        if (use, name) in self._noted and not (is_module and use == Use.WRITTEN):
            return
        self._noted.add((use, name))
        if _INSTALLED.isdisjoint((path := Path(name)).parts) and (use == Use.SEARCHED or not path.is_dir()):
            note = [self._service, use, name, signature(path), time.time()]
            os.write(self._notes, json.dumps(note).encode() + b"\n")


def _library_folders() -> list[str]:
    specs = [importlib.util.find_spec(name) for name in _OWN_PACKAGES]
    own = [folder for spec in specs if spec for folder in spec.submodule_search_locations or ()]
    return [*own, sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), *site.getsitepackages()]


def _beginnings(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(folder.rstrip(os.sep) + os.sep for folder in folders)


if __name__ == "__main__":
    sys.addaudithook(_Tracker(Tracking(*json.loads(sys.argv.pop(1)))).hear)
    # The command line is a layer above this module, which only stands in for its entry point.
    importlib.import_module("stepwell._cli").main()
