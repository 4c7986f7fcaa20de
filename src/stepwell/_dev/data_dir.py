"""The folder that one `stepwell dev` owns while it runs."""

import contextlib
import errno
import fcntl
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.errors import ConfigError

MANIFEST = "dev.json"
DATABASE = "dev.sqlite"
SEALING_KEY = "dev.key"
SERVICES_SECRET = "dev.secret"
SOURCES = "dev.sources"
# Not `*`: the folder may hold the user's files too.
_IGNORED = "/.gitignore\n/dev.*\n/redis/\n"
_ROOM = 32 * 2**20
"""Enough for the largest input, whose write would otherwise end Redis at each try."""


@dataclass(frozen=True)
class DataDir:
    """Holds the folder of Redis's data, of the database and of dev.json, and the descriptor that locks it."""

    path: Path
    lock: int

    def secret(self, name: str) -> str:
        """Return the random text in a file that is made at first need, so that what it sealed outlives a restart."""
        file = self.path / name
        file.touch(0o600)
        if not file.read_text():
            file.write_text(secrets.token_urlsafe())
        return file.read_text()

    def publish(self, manifest: dict[str, Any]) -> None:
        draft = self.path / f"{MANIFEST}.new"
        draft.write_text(json.dumps(manifest, indent=2) + "\n")
        draft.replace(self.path / MANIFEST)


def lack_of_room(path: Path) -> str | None:
    try:
        _check_room(path)
    except OSError as error:
        return f"cannot write in {path}: {error.strerror}. Runs go on once {_ROOM >> 20} MiB are free there"
    return None


def _check_room(path: Path) -> None:
    if shutil.disk_usage(path).free < _ROOM:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    # The free space does not show a quota.
    with tempfile.TemporaryFile(dir=path) as trial:
        trial.write(os.urandom(2**16))


@contextlib.contextmanager
def own_data_dir(path: Path) -> Iterator[DataDir]:
    with contextlib.ExitStack() as stack:
        try:
            (path / "redis").mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((path / "dev.lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _check_room(path)
            with contextlib.suppress(FileExistsError), (path / ".gitignore").open("x") as ignore:
                ignore.write(_IGNORED)
            (path / MANIFEST).unlink(missing_ok=True)
        except BlockingIOError:
            raise ConfigError(f"another `stepwell dev` is using {path}; stop it, or pass another --data-dir") from None
        except OSError as error:
            fix = f"free {_ROOM >> 20} MiB, or " if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
            raise ConfigError(f"cannot keep data in {path}: {error.strerror}; {fix}pass another --data-dir") from None
        stack.callback((path / MANIFEST).unlink, missing_ok=True)
        yield DataDir(path.resolve(), lock.fileno())
