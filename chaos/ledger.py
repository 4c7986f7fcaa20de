"""The world outside Stepwell: a file for each session, to which the agent's model and tools append what they do."""

import json
import os
import time
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "CHAOS_LEDGER"
REDIS_VARIABLE = "CHAOS_REDIS_PORTS"


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def append(self, session: str, **entry: Any) -> None:
        # One write and no lock, so that a process that is killed or frozen tears no line and blocks no other.
        with (self.folder / session).open("ab", buffering=0) as file:
            file.write(json.dumps({**entry, "pid": os.getpid(), "time": time.time()}).encode() + b"\n")

    def read(self, session: str) -> list[dict[str, Any]]:
        path = self.folder / session
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
