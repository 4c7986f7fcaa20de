"""A run's calls to the tool gateway. If it stays down they fail the run: no tool ever goes around it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from stepwell.v1 import tool_pb2
from stepwell.v1.run_pb2 import RUN_REASON_ERROR, RunError
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.stopping import refuse
from stepwell_scheduler.calls.tool_call import Effect
from stepwell_scheduler.context.stop_signal import Stop
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.storage.releases import failure

T = TypeVar("T")

EFFECTS: dict[Effect, tool_pb2.ToolEffect.ValueType] = {
    "read": tool_pb2.TOOL_EFFECT_READ,
    "idempotent": tool_pb2.TOOL_EFFECT_IDEMPOTENT,
    "write": tool_pb2.TOOL_EFFECT_WRITE,
}


class Gateway:
    """Reaches the tool gateway's journal on behalf of tool calls."""

    def __init__(self, services: Services) -> None:
        self.peers = services.peers
        self.bridge = services.bridge
        self.timeout = services.settings.scheduler.gateway_patience
        self._address = services.settings.toolgateway_address

    async def ask(self, call: Call, request: Coroutine[Any, Any, T]) -> T:
        """Await a request to the gateway, from anywhere. The request itself runs on the service loop."""
        return await self.bridge.call(self._in_time(call, request))

    async def _in_time(self, call: Call, request: Coroutine[Any, Any, T]) -> T:
        try:
            async with asyncio.timeout(self.timeout):
                return await request
        except TimeoutError:
            message = (
                f"the tool gateway at {self._address} did not answer for {self.timeout:g} s, "
                f"so {call.step.name} was not run; bring it back, and retry the run"
            )
            refuse(call, Stop(failure(RUN_REASON_ERROR, RunError(type="Unavailable", message=message)), 0))
