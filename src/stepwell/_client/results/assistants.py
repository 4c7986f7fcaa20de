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


@dataclass(frozen=True, slots=True)
class GraphEdge:
    """Describes a way from one node to another.

    Attributes:
        conditional: Whether the graph decides as it runs if it goes this way.
        label: What the condition returns for this way, unless that is the target's name.
    """

    source: str
    target: str
    conditional: bool
    label: str


@dataclass(frozen=True, slots=True)
class GraphNode:
    """Describes one node of a graph, with the graph that it runs, if it runs one."""

    name: str
    subgraph: "GraphShape | None"


@dataclass(frozen=True, slots=True)
class GraphShape:
    """Holds a graph's nodes and edges, as LangGraph draws them, from "__start__" to "__end__"."""

    nodes: list[GraphNode]
    edges: list[GraphEdge]


@dataclass(frozen=True, slots=True)
class AssistantGraph:
    """Describes the graph that an assistant runs. An end user is told only of the keys that it may set.

    Attributes:
        takes_messages: Whether its input has `messages`.
        may_steer: Whether it takes messages, and you may send them with `if_busy="steer"`.
        input_schema: The JSON Schema of its input, without `messages`.
        context_schema: The JSON Schema of its context. It is None if you may set none.
        shape: It is None if you may not see it, or if the graph cannot be built outside a run.
    """

    takes_messages: bool
    may_steer: bool
    input_schema: dict[str, Any]
    context_schema: dict[str, Any] | None
    shape: GraphShape | None
