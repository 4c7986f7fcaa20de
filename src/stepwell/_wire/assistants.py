"""Assistants' ids, and their order in a list. Stored data depends on the ids."""

import functools
import uuid

from stepwell.errors import InvalidArgument
from stepwell.v1 import assistant_pb2 as pb
from stepwell.v1.cron_pb2 import Cron
from stepwell.v1.run_pb2 import Run
from stepwell.v1.session_pb2 import Session
from stepwell.v1.webhook_pb2 import Webhook

_GRAPH_NAMESPACE = uuid.UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")
"""LangGraph's server derives a graph's assistant from this, so an id that a client has saved from there holds here."""
_ORDERS = {
    pb.ASSISTANT_ORDER_UNSPECIFIED: "name",
    pb.ASSISTANT_ORDER_ID: "id",
    pb.ASSISTANT_ORDER_AGENT: "agent",
    pb.ASSISTANT_ORDER_CREATE_TIME: "created_us",
    pb.ASSISTANT_ORDER_UPDATE_TIME: "updated_us",
}


@functools.lru_cache(maxsize=1024)
def system_assistant_id(agent: str) -> str:
    return str(uuid.uuid5(_GRAPH_NAMESPACE, agent))


def as_uuid(text: str) -> str | None:
    """Return the canonical form of a UUID that is written with its hyphens, or None for any other text."""
    try:
        return str(uuid.UUID(text)) if len(text) == 36 else None
    except ValueError:
        return None


def to_assistant_id(name: str) -> str:
    """Return the id of the assistant that a client names, by that id or by its agent's name."""
    return as_uuid(name) or str(uuid.uuid5(_GRAPH_NAMESPACE, name))


def assistant_id_of(thing: Cron | Run | Session | Webhook) -> str:
    return thing.assistant_id or system_assistant_id(thing.agent)


def sort_values(assistant: pb.Assistant) -> dict[str, str | int]:
    """Return what an assistant can be sorted by. State has a column of each name."""
    return {
        "name": assistant.name.casefold(),
        "id": assistant.id,
        "agent": assistant.agent,
        "created_us": assistant.create_time.ToMicroseconds(),
        "updated_us": assistant.update_time.ToMicroseconds(),
    }


def sort_names(order: pb.AssistantOrder.ValueType) -> tuple[str, str]:
    """Return which of the `sort_values` make up an assistant's place in this order."""
    if order not in _ORDERS:
        raise InvalidArgument("assistants are sorted by their name, id, agent, creation or update")
    return _ORDERS[order], "id"


def place_of(assistant: pb.Assistant, order: pb.AssistantOrder.ValueType) -> tuple[str | int, ...]:
    values = sort_values(assistant)
    return tuple(values[name] for name in sort_names(order))
