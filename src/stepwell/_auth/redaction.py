"""Takes the text of errors out of what an end user is sent. It can hold a prompt, a tool's data, a key or source."""

import functools
from collections.abc import Mapping

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from stepwell.v1.run_pb2 import RunError

_UNEXPLAINED = "an internal error occurred"
_EXPLANATIONS = {
    "BudgetExceeded": "a budget has no room for this request",
    "Guardrail": "a guardrail blocked this request",
    "MaxSteps": "the run reached its limit of steps",
    "Timeout": "the run passed its deadline",
}


def public_message(error_type: str) -> str:
    """Gives the fixed words that stand for any error of this type."""
    return _EXPLANATIONS.get(error_type, _UNEXPLAINED)


def redact_errors(message: Message) -> None:
    """Leaves each `RunError`, at any depth, only its type and its public message."""
    if isinstance(message, RunError):
        message.message, message.traceback = public_message(message.type), ""
        return
    for field, value in message.ListFields():
        if _leads_to_error(field):
            parts = value.values() if isinstance(value, Mapping) else value
            for part in [value] if isinstance(value, Message) else parts:
                redact_errors(part)


@functools.cache
def _leads_to_error(field: FieldDescriptor) -> bool:
    reachable: list[Descriptor] = [field.message_type] if field.message_type else []
    for kind in reachable:
        reachable += {one.message_type for one in kind.fields if one.message_type} - set(reachable)
    return RunError.DESCRIPTOR in reachable
