"""What a client asks of a thread's next turn, whichever protocol it came by."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from langgraph.graph import END

from stepwell._wire import user_json
from stepwell.v1.assistant_pb2 import Assistant
from stepwell.v1.run_state_pb2 import Turn
from stepwell.v1.scheduler_pb2 import DURABILITY_UNSPECIFIED, IF_BUSY_ENQUEUE, Durability, IfBusy
from stepwell_scheduler.app.recording import STEERED
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.run_config import is_reserved
from stepwell_scheduler.storage.details import PART_MODES

_MAX_LABEL_BYTES = 64 * 2**10
ACKNOWLEDGED_KEY = "acknowledged_call_ids"
"""The key of `configurable` under which a client may acknowledge writes. The graph does not get it."""


class Destination(TypedDict):
    """A node to run next, with an input of its own."""

    node: str
    input: Any


@dataclass(kw_only=True)
class TurnRequest:
    """A new input, an answer, a command or nothing at all. The thread's state decides what kind of run that makes."""

    agent: str
    """An agent's name or an assistant's id. Once that has been resolved, it is the agent's name."""
    assistant: Assistant = field(default_factory=Assistant)
    """What `agent` has been resolved to."""
    has_kept_version: bool = False
    """That is the version which the thread's run has kept, and it may no longer be current."""
    session_id: str | None = None
    """With None, the turn has a thread of its own."""
    creates_session: bool = False
    """The thread is made if it does not exist."""
    keeps_session: bool = True
    """Otherwise a thread of the turn's own is deleted when its run ends."""
    checkpoint_id: str = ""
    """The checkpoint to go back to first."""
    acknowledged: Sequence[str] = ()
    """The write calls that the caller knows the graph will forget by going back."""

    input: Any = None
    resume: Any = None
    update: dict[str, Any] | list[tuple[str, Any]] | None = None
    goto: Sequence[str | Destination] = ()
    interrupt_before: Sequence[str] = ()
    interrupt_after: Sequence[str] = ()

    config: dict[str, Any] | None = None
    """Where it gives no config, or no context, a run that continues keeps its own."""
    context: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, Any] = field(default_factory=dict)
    """The request's headers that the graph finds in `configurable`."""
    labels: dict[str, Any] = field(default_factory=dict)
    """What the protocol wants back when the run is read."""

    request_id: str = ""
    """Makes a turn with an input safe to repeat."""
    if_busy: IfBusy.ValueType = IF_BUSY_ENQUEUE
    durability: Durability.ValueType = DURABILITY_UNSPECIFIED
    delay_seconds: float = 0
    webhook_url: str = ""
    streams_messages: bool = False
    streams_subgraphs: bool = False
    stream_modes: Collection[str] = ()
    """The run records those of them that it otherwise would not: `tasks`, `checkpoints`, `debug`, `tools`, `events`."""

    @property
    def configurable(self) -> dict[str, Any]:
        return dict((self.config or {}).get("configurable", {}))

    @property
    def may_continue(self) -> bool:
        """Say whether it could continue a run that has stopped, and not start one."""
        return self.input is None or bool(self.configurable.get(compat.RESUMING_KEY))

    @property
    def steers(self) -> bool:
        return bool(self.update or self.goto)

    @property
    def sends(self) -> list[Destination]:
        return [to for to in self.goto if not isinstance(to, str)]

    @property
    def nodes(self) -> set[str]:
        """The nodes that it names."""
        targets = (to if isinstance(to, str) else to["node"] for to in self.goto)
        return {*targets, *self.interrupt_before, *self.interrupt_after} - {"*", END}

    def config_json(self, earlier: str = "") -> str:
        """A RemoteGraph inside a graph passes on that graph's own ids and bookkeeping, which are left out."""
        config = json.loads(earlier or "{}") if self.config is None else dict(self.config)
        config["metadata"] = config.get("metadata", {}) | self.metadata
        for section in ("configurable", "metadata"):
            given = config.pop(section, {})
            if kept := {key: one for key, one in given.items() if not is_reserved(key) and key != ACKNOWLEDGED_KEY}:
                config[section] = kept
        return json.dumps(config, ensure_ascii=False)

    def turn(self) -> Turn:
        command = {"update": self.update, "goto": self.goto}
        return Turn(
            subgraphs=self.streams_subgraphs,
            modes=sorted(PART_MODES.intersection(self.stream_modes)),
            command_json=json.dumps(command, ensure_ascii=False) if self.steers else "",
            interrupt_before=self.interrupt_before,
            interrupt_after=self.interrupt_after,
            headers_json=json.dumps(self.headers) if self.headers else "",
        )

    def labels_json(self) -> str:
        labels = self.labels | ({STEERED: True} if self.steers else {})
        if self.assistant.metadata_json and not self.assistant.system:
            labels["metadata"] = json.loads(self.assistant.metadata_json) | labels.get("metadata", {})
        return user_json.check_size("a run's metadata", json.dumps(labels, ensure_ascii=False), _MAX_LABEL_BYTES)
