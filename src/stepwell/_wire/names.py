"""How the protos' enums, a run's state and a step's node are written for people."""

import functools
from collections.abc import Iterable, Mapping

from google.protobuf.descriptor import EnumDescriptor

from stepwell.v1.run_pb2 import RunReason, RunState


@functools.cache
def names_of(enum: EnumDescriptor) -> Mapping[int, str]:
    """Return each value's name without the enum's prefix, such as "PAUSED". The unspecified value is left out."""
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix) for value in enum.values if value.number}


def name_of(enum: EnumDescriptor, number: int) -> str:
    """Return a value's name. It is empty for a value that is unspecified, or newer than this code."""
    return names_of(enum).get(number, "")


def numbers_of(enum: EnumDescriptor) -> dict[str, int]:
    """Return each value's number by the word that a person types for it, such as "paused"."""
    return {name.lower(): number for number, name in names_of(enum).items()}


def state_name(state: RunState.ValueType, reason: RunReason.ValueType) -> str:
    """Format a run's state, such as "RUNNING" or "PAUSED (APPROVAL)"."""
    name = name_of(RunState.DESCRIPTOR, state)
    return f"{name} ({name_of(RunReason.DESCRIPTOR, reason)})" if reason else name


def node_path(namespace: Iterable[str], node: str) -> str:
    """Format a node's path, such as "research/tools". A namespace's parts are "node:task id"."""
    return "/".join([*(part.partition(":")[0] for part in namespace), node])
