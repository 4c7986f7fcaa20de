"""The folder that one `stepwell dev` owns while it runs."""

import contextlib
import fcntl
import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.errors import ConfigError

MANIFEST = "dev.json"
# Not `*`: the folder may hold the user's files too.
_IGNORED = "/.gitignore\n/dev.*\n/redis/\n"


@dataclass(frozen=True)
class DataDir:
    path: Path
    lock: int

    def secrets_key(self) -> str:
        """Kept with the data, so that a paused run's secrets outlive a restart."""
        file = self.path / "dev.key"
        file.touch(0o600)
        if not file.read_text():
            file.write_text(secrets.token_urlsafe())
        return file.read_text()

    def publish(self, manifest: dict[str, Any]) -> None:
        draft = self.path / f"{MANIFEST}.new"
        draft.write_text(json.dumps(manifest, indent=2) + "\n")
        draft.replace(self.path / MANIFEST)


@contextlib.contextmanager
def own_data_dir(path: Path) -> Iterator[DataDir]:
    with contextlib.ExitStack() as stack:
        try:
            (path / "redis").mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((path / "dev.lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with contextlib.suppress(FileExistsError), (path / ".gitignore").open("x") as ignore:
                ignore.write(_IGNORED)
            (path / MANIFEST).unlink(missing_ok=True)
        except BlockingIOError:
            raise ConfigError(f"another `stepwell dev` is using {path}; stop it, or pass another --data-dir") from None
        except OSError as error:
            raise ConfigError(f"cannot keep data in {path}: {error.strerror}; pass another --data-dir") from None
        stack.callback((path / MANIFEST).unlink, missing_ok=True)
        yield DataDir(path.resolve(), lock.fileno())
