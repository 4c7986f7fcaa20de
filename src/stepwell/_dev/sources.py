"""The files that each service was loaded from, and which of them have been edited since."""

import contextlib
import importlib.util
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import filterfalse
from pathlib import Path

from stepwell._dev.tracking import Signature, Use, signature
from stepwell.errors import ConfigError

CONFIG = "config"
"""Stands for a service, as the reader of the files that all services depend on."""
_WRITE_SECONDS = 5.0


class Sources:
    """Follows the notes that the services take with `tracking`, and compares them with the disk."""

    def __init__(self, notes: Path) -> None:
        notes.write_bytes(b"")
        self._notes, self._position = notes, 0
        self._loaded: dict[str, dict[Path, Signature]] = defaultdict(dict)
        """What the newest processes of each service have read, whether or not they came to serve."""
        self._earlier: dict[str, dict[Path, Signature]] = defaultdict(dict)
        """What only earlier processes have read, as it was at the last reload."""
        self._searched: dict[Path, Signature] = {}
        self._imported_later: set[Path] = set()
        self._written: dict[Path, float] = {}
        """When a service last began to write each file."""

    def add(self, service: str, paths: Iterable[Path]) -> None:
        """Follow files from now on."""
        for path in paths:
            self._loaded[service].setdefault(path, signature(path))

    def folders(self) -> set[Path]:
        """Return the folders in which an edit could matter. An edit of a link's target shows only in the target's."""
        self._read_notes()
        files = {path for service in self._services() for path in self._of(service)}
        files |= {path.resolve() for path in files if os.path.islink(path)}  # noqa: PTH114
        return set(filter(os.path.isdir, {path.parent for path in files}))

    def edits(self) -> dict[str, set[Path]]:
        """Return each service's edited files."""
        self._read_notes()
        edits = {
            service: {path for path, known in self._of(service).items() if signature(path) != known}
            for service in self._services()
        }
        # A write is noted before it happens, so the notes now cover every change that was seen.
        self._read_notes()
        edits = {service: set(filterfalse(self._was_written, paths)) for service, paths in edits.items()}
        return {service: paths for service, paths in edits.items() if paths}

    def new_modules(self) -> set[Path]:
        """Return what has appeared where the last reload looked for modules, which may be one that it missed."""
        found = {
            folder / str(name)
            for folder, known in list(self._searched.items())
            for name in set(signature(folder)) - set(known)
        }
        self._read_notes()
        return {path for path in found - self._written.keys() if path.suffix == ".py" or path.is_dir()}

    def begin_reload(self, services: Iterable[str], edited: Iterable[Path]) -> None:
        """Take these services' files as they are now for the ones to compare with."""
        self._searched.clear()
        for service in services:
            self._earlier[service] = {path: signature(path) for path in self._of(service)}
            self._loaded[service] = {}
        for path in edited:
            # Python trusts its cache of a file that has kept its size, and its time to the second.
            if path.suffix == ".py":
                with contextlib.suppress(OSError):
                    Path(importlib.util.cache_from_source(str(path))).unlink()

    def end_reload(self, services: Iterable[str]) -> None:
        """Forget the files that the new processes did not load, but for those that a run may still import."""
        self._read_notes()
        for service in services:
            earlier = self._earlier[service]
            self._earlier[service] = {path: earlier[path] for path in earlier.keys() & self._imported_later}

    def check_syntax(self, edited: Iterable[Path]) -> None:
        """Raise ConfigError for a module that only a run imports, since a service would start in spite of it."""
        for path in sorted(self._imported_later.intersection(edited)):
            try:
                compile(path.read_bytes(), path, "exec", dont_inherit=True)
            except OSError:
                continue
            except (SyntaxError, ValueError) as error:
                raise ConfigError(f"cannot import {path}: {type(error).__name__}: {error}") from None

    def _was_written(self, path: Path) -> bool:
        """Say whether a change is a service's own. It may keep a data file open for ever, but not a module."""
        if path not in self._written:
            return False
        try:
            return path.suffix != ".py" or path.stat().st_ctime < self._written[path] + _WRITE_SECONDS
        except OSError:
            return True

    def _services(self) -> set[str]:
        return self._loaded.keys() | self._earlier.keys()

    def _of(self, service: str) -> dict[Path, Signature]:
        return self._earlier[service] | self._loaded[service]

    def _read_notes(self) -> None:
        with contextlib.suppress(OSError), self._notes.open("rb") as notes:
            notes.seek(self._position)
            for line in notes:
                if line.endswith(b"\n"):
                    self._position += len(line)
                    # A full disk can cut a line short.
                    with contextlib.suppress(ValueError):
                        self._take(*json.loads(line))

    def _take(self, service: str, use: str, name: str, parts: list[int | str], at: float) -> None:
        path = Path(name)
        if use == Use.WRITTEN:
            self._written[path] = at
        elif use == Use.SEARCHED:
            self._searched.setdefault(path, tuple(parts))
        else:
            self._loaded[service].setdefault(path, tuple(parts))
            (self._imported_later.add if use == Use.IMPORTED_LATER else self._imported_later.discard)(path)
