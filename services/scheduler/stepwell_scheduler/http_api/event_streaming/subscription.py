"""Which of a thread's events one stream carries."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from stepwell_scheduler.app.options import Options

_CHANNELS = ("values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom")


def _check_channel(name: str) -> str:
    if name not in _CHANNELS and not (name.startswith("custom:") and name != "custom:"):
        raise ValueError(f"there is no channel {name!r:.80}; there are {', '.join(_CHANNELS)} and custom:NAME")
    return name


class Subscription(Options):
    """The body of a request for a stream."""

    channels: Annotated[list[Annotated[str, AfterValidator(_check_channel)]], Field(min_length=1, max_length=100)]
    namespaces: Annotated[list[Annotated[list[str], Field(max_length=100)]], Field(max_length=1000)] = []
    depth: Annotated[int, Field(ge=0)] | None = None
    since: Annotated[int, Field(ge=0, lt=2**53)] = 0

    def takes(self, method: str, namespace: Sequence[str]) -> bool:
        if method.partition(".")[0] not in self.channels:
            return False
        return not self.namespaces or any(self._is_below(prefix, namespace) for prefix in self.namespaces)

    def _is_below(self, prefix: Sequence[str], namespace: Sequence[str]) -> bool:
        """A prefix may name a node, and leave out the id of its task."""
        depth = len(namespace) - len(prefix)
        if depth < 0 or (self.depth is not None and depth > self.depth):
            return False
        return all(wanted in (part, part.partition(":")[0]) for wanted, part in zip(prefix, namespace, strict=False))
