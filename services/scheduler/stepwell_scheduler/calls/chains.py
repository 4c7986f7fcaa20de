"""The order in which a call passes the links."""

from stepwell_scheduler.calls.call import Link, ModelCall, ToolCall
from stepwell_scheduler.calls.journal import journal
from stepwell_scheduler.calls.limits import limit_steps
from stepwell_scheduler.calls.slots import hold_slot
from stepwell_scheduler.calls.stopping import check_latch
from stepwell_scheduler.calls.tokens import count_tokens
from stepwell_scheduler.calls.tracing import trace

MODEL_CHAIN: list[Link[ModelCall]] = [check_latch, limit_steps, hold_slot, trace, count_tokens]
TOOL_CHAIN: list[Link[ToolCall]] = [check_latch, limit_steps, hold_slot, trace, journal]
