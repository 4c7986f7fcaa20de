"""Makes a step wait for a slot."""

from typing import Any

from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.stopping import refuse_if_stopped
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.concurrency.blocking import blocks_a_loop
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.policies.slots.pools import Slots


class SlotLimit(Policy):
    """Holds a step back until it has a slot of its scheduler, and first those of any configured caps."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._slots = services.shared(Slots)

    def links(self) -> Links:
        return Links(model=self._hold_slot, internal=self._hold_slot, tool=self._hold_slot)

    async def _hold_slot(self, call: Call, next: Next) -> Any:
        is_local = isinstance(call, ToolCall) and call.effect == "local"
        # A nested step borrows its parent's slot, or two tools that each call a model would deadlock. So would a step
        # that blocks the loop on which the slots' holders run.
        if is_local or any(map(self._slots.is_held_by, call.enclosing())) or blocks_a_loop():
            return await next()
        await self._slots.take(call)
        try:
            refuse_if_stopped(call)
            return await next()
        finally:
            self._slots.free(call)
