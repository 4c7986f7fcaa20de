"""The keys of a graph's state that are its conversation with the user."""

from collections.abc import Collection

from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.agents import Graph

MESSAGES = "messages"
_SHOWN_WITH_MESSAGES = {MESSAGES, "ui", "structured_response"}


def readable_keys(graph: Graph) -> set[str] | None:
    """Gives None for a graph whose output is one value, as an entrypoint's is."""
    keys = graph.output_channels
    return None if isinstance(keys, str) else _conversation(graph, keys, _SHOWN_WITH_MESSAGES)


def writable_keys(graph: Graph) -> set[str] | None:
    """Gives None for a graph whose input is one value."""
    keys = input_keys(graph)
    return None if keys is None else _conversation(graph, keys, {MESSAGES})


def input_keys(graph: Graph) -> Collection[str] | None:
    """Gives the keys that LangGraph takes from an input. It ignores any other."""
    builder = getattr(graph, "builder", None)
    keys = builder.schemas[builder.input_schema] if builder else graph.input_channels
    return None if isinstance(keys, str) or compat.ROOT_CHANNEL in keys else keys


def _conversation(graph: Graph, schema: Collection[str], chat_keys: set[str]) -> set[str]:
    """A chat's other keys are its working notes. Any other graph's schema is all the conversation that it has."""
    if MESSAGES in schema:
        return chat_keys.intersection(schema)
    # A factory may give a reader a placeholder that lacks the real graph's messages.
    return set(schema) if MESSAGES in graph.channels else {*schema, MESSAGES}
