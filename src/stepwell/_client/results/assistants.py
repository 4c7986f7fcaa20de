"""Assistants."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, slots=True)
class Assistant:
    """Describes one version of a named configuration of an agent. Give its `id` to `Client.submit` to run it.

    Attributes:
        config: What a run's config takes, but for "configurable", which is kept as the context.
        context: What a graph gets in its context and in "configurable". An end user sees only what end users gave.
        user: Its owner. It is empty for one that all of the tenant's users may use.
        update_time: When it last changed or, in a list of versions, when the version was made.
        system: Whether it is the agent as the config defines it. Such a one cannot be changed.
    """

    id: str
    agent: str
    name: str
    description: str
    config: dict[str, Any]
    context: dict[str, Any]
    metadata: dict[str, Any]
    version: int
    user: str
    create_time: datetime
    update_time: datetime
    system: bool
