"""Which inputs can steer which graphs."""

from collections.abc import Sequence
from typing import Any, get_args, get_origin

from langgraph.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel
from langgraph.graph import add_messages

from stepwell.errors import InvalidArgument
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.runs.steering.messages import as_user_message
from stepwell_scheduler.storage.checkpoints import CheckpointReader

_USUAL_KEYS = ("messages", "chat_history", "history", "conversation")


async def check_steer(input: Any, graph: Graph) -> None:
    if not (keys := _message_keys(graph)):
        raise InvalidArgument(
            "this agent cannot be steered, since its graph has no list of messages in its state and its input; "
            "choose another policy for a busy session, such as enqueue"
        )
    if not (isinstance(input, dict) and len(input) == 1 and input.keys() <= set(keys)):
        raise InvalidArgument(
            f'a steer can only add messages, so its input must be {{"{keys[0]}": [...]}} with no other key'
        )
    if not ((messages := read_steer(input)[1]) and all(map(as_user_message, messages))):
        raise InvalidArgument('a steer must hold one or more messages of a user, as {"role": "user", "content": "..."}')


def read_steer(input: dict[str, Any]) -> tuple[str, list[Any]]:
    """Give the state's key that a steer is for, and its messages."""
    ((key, given),) = input.items()
    return key, given if isinstance(given, list) else [given]


async def as_own_input(
    graph: Graph, checkpoints: CheckpointReader, input: dict[str, Any], *, is_written: bool
) -> dict[str, Any]:
    """Give the input of a steer that starts a run. In a list with no reducer, it would replace the conversation."""
    key, given = read_steer(input)
    messages = [] if is_written else given
    if isinstance(graph.channels.get(key), BinaryOperatorAggregate | DeltaChannel):
        return {key: messages}
    return {key: [*((await graph.aget_state(address(checkpoints))).values.get(key) or ()), *messages]}


def _message_keys(graph: Graph) -> list[str]:
    builder = getattr(graph, "builder", None)
    keys = builder.schemas[builder.input_schema] if builder else ()
    return [key for key in keys if _holds_messages(key, graph.channels.get(key))]


def _holds_messages(key: str, channel: Any) -> bool:
    if key.startswith("__") or not isinstance(channel, BaseChannel):
        return False
    if getattr(channel, "operator", None) is add_messages:
        return True
    kinds = (channel.ValueType, *get_args(channel.ValueType))
    is_list = any((get_origin(kind) or kind) in (list, Sequence) for kind in kinds)
    is_of_texts = get_args(channel.ValueType) == (str,)
    return is_list and not is_of_texts and (key in _USUAL_KEYS or "message" in f"{key} {channel.ValueType}".lower())
