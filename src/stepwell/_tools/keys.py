"""The key under which a tool's receiver knows a call."""

from stepwell.v1.journal_pb2 import BeginCallRequest
from stepwell.v1.tool_pb2 import TOOL_EFFECT_IDEMPOTENT


def idempotency_key(begun: BeginCallRequest) -> str:
    """Return the call's id or, for an idempotent call that is made again after going back, that of the first one."""
    return (begun.call.effect == TOOL_EFFECT_IDEMPOTENT and begun.origin.repeats_call_id) or begun.call.id
