"""A session's summaries, each under the hash of the messages that it covers.

One is used only where a request starts with exactly those messages, so no edit, fork or rollback can make it lie, and
each sub-agent's conversation finds its own.
"""

import threading
from collections import Counter
from collections.abc import Sequence

from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.records import ROOT, SUMMARIES, last_write

_STORED_A_NODE = 8


class Summaries:
    """Finds and stores the summaries of one run's session. Thread-safe."""

    def __init__(self, checkpoints: CheckpointWriter) -> None:
        self._checkpoints = checkpoints
        self._lock = threading.Lock()
        self._known: dict[bytes, tuple[str, str]] = {}
        """The node and text of each, least recently used first."""
        self._loaded = False

    async def find(self, keys: Sequence[bytes]) -> tuple[int, str]:
        """Give the last of the keys that has a summary, and its text."""
        if not self._loaded:
            await self._load()
        with self._lock:
            for cut in reversed(range(len(keys))):
                if found := self._known.pop(keys[cut], None):
                    self._known[keys[cut]] = found
                    return cut, found[1]
        return 0, ""

    def add(self, key: bytes, node: str, text: str) -> None:
        """It is committed at once, so that a crash does not pay for it twice."""
        with self._lock:
            self._known[key] = node, text
            self._checkpoints.annotate(SUMMARIES, self._worth_storing())
        self._checkpoints.committer.flush()

    async def _load(self) -> None:
        checkpoints = self._checkpoints
        stored = await checkpoints.decode([write.value for write in last_write(await checkpoints.get(ROOT), SUMMARIES)])
        with self._lock:
            self._known = {key: (node, text) for some in stored for key, node, text in some} | self._known
            self._loaded = True

    def _worth_storing(self) -> list[tuple[bytes, str, str]]:
        """Keep the newest few of each node, so that a crowd of sub-agents cannot push their parent's summary out."""
        counts: Counter[str] = Counter()
        newest_first = []
        for key, (node, text) in reversed(self._known.items()):
            counts[node] += 1
            if counts[node] <= _STORED_A_NODE:
                newest_first.append((key, node, text))
        return newest_first[::-1]
