"""Sessions and their checkpoints."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stepwell._client.results.tools import ToolCall


@dataclass(frozen=True, slots=True)
class Attribute:
    value: Any
    pinned: bool


@dataclass(frozen=True, slots=True)
class Session:
    """One conversation, as it was when it was read."""

    id: str
    agent: str
    user: str
    create_time: datetime
    attributes: dict[str, Attribute]
    active_run_id: str
    checkpoint_bytes: int
    last_run_id: str


@dataclass(frozen=True, slots=True)
class Checkpoint:
    id: str
    parent_id: str
    run_id: str
    create_time: datetime
    step: int
    source: str


@dataclass(frozen=True, slots=True)
class GraphState:
    checkpoint: Checkpoint | None
    values: Any
    next_nodes: list[str]
    later_writes: list[ToolCall]
