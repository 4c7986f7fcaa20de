"""Sessions and their checkpoints."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import auto
from typing import Any

from stepwell._client.results import NamedEnum
from stepwell._client.results.tools import ToolCall


class SessionStatus(NamedEnum):
    """Says what a session is doing. It is INTERRUPTED while its run is paused, and in ERROR if its last run failed."""

    BUSY = auto()
    ERROR = auto()
    IDLE = auto()
    INTERRUPTED = auto()


class TtlStrategy(NamedEnum):
    """Says what becomes of a session when its TTL runs out: it is deleted, or pruned down to its latest state."""

    DELETE = auto()
    KEEP_LATEST = auto()


@dataclass(frozen=True, slots=True)
class Ttl:
    """Holds a session's time to live. DELETE counts it from when it was set, and KEEP_LATEST from the last change."""

    duration: timedelta
    strategy: TtlStrategy


@dataclass(frozen=True, slots=True)
class Attribute:
    """Holds a fact about a session, such as an order number. The graph can read a pinned one, but not change it."""

    value: Any
    pinned: bool


@dataclass(frozen=True, slots=True)
class Session:
    """Describes one conversation, which LangGraph calls a thread, as it was when it was read.

    Attributes:
        agent: The agent of its latest run.
        assistant: The id of the assistant of that run, which is empty for a plain agent.
        user: Its owner, which never changes.
        active_run_id: The queued, running or paused run whose turn it is, if there is one.
        checkpoint_bytes: The size of its stored checkpoints.
        last_run_id: The run that wrote to it last.
        update_time: When its active run, or else its last, changed state.
        expire_time: When its TTL next runs out, if it will.
        extracted: From `sessions(extract=...)`, the value at each path.
    """

    id: str
    agent: str
    user: str
    create_time: datetime
    attributes: dict[str, Attribute]
    active_run_id: str
    checkpoint_bytes: int
    last_run_id: str
    status: SessionStatus
    update_time: datetime
    assistant: str
    ttl: Ttl | None
    expire_time: datetime | None
    extracted: Any


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """Identifies one saved state in a session's history. `SessionHandle.state` reads its values.

    Attributes:
        run_id: The run that wrote it, which is empty for an edit.
        step: LangGraph's step number.
        source: LangGraph's word for its cause: "input", "loop", "update" or "fork".
    """

    id: str
    parent_id: str
    run_id: str
    create_time: datetime
    step: int
    source: str


@dataclass(frozen=True, slots=True)
class GraphState:
    """Holds a graph's values at one checkpoint.

    Attributes:
        checkpoint: The checkpoint, or None if the session has none yet.
        next_nodes: The nodes that would run next.
        later_writes: The calls of write tools since the checkpoint, which going back to it must acknowledge.
    """

    checkpoint: Checkpoint | None
    values: Any
    next_nodes: list[str]
    later_writes: list[ToolCall]


@dataclass(frozen=True, slots=True)
class StorageUse:
    """Says how many things of one kind a session stores, and their size."""

    count: int
    size_bytes: int


@dataclass(frozen=True, slots=True)
class SessionStorage:
    """Says what a session's checkpoints take. What several of them share is stored once, and counted once.

    Attributes:
        checkpoints: The checkpoints themselves, those of subgraphs too, with their metadata.
        channels: By channel, its different values.
        writes: What tasks wrote, less what a channel's value also holds.
    """

    total_bytes: int
    checkpoints: StorageUse
    channels: dict[str, StorageUse]
    writes: StorageUse
