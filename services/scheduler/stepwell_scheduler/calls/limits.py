"""The link that limits a run's steps."""

import asyncio
import time
from typing import Any

from stepwell.v1.run_pb2 import RUN_REASON_MAX_STEPS, RunError
from stepwell_scheduler.bridge import blocks_a_loop
from stepwell_scheduler.calls.call import Call, Next
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.runs.latch import PATIENCE
from stepwell_scheduler.runs.scope import Scope

_POLL_SECONDS = 0.05


class _Steps:
    def __init__(self, scope: Scope) -> None:
        self.room = scope.agent.settings.max_steps - scope.claim.run.run.usage.steps + scope.claim.steps_before_retry
        self.counted: set[str] = set()
        self.under_way: set[Call] = set()
        self.last_end = 0.0


async def limit_steps(call: Call, next: Next) -> Any:
    steps, id = call.scope.part(_Steps), call.step.id
    steps.counted.add(id)
    if len(steps.counted) > steps.room:
        steps.counted.discard(id)
        await _let_others_finish(call, steps)
        agent = call.scope.agent
        message = f"the run reached its limit of {agent.settings.max_steps} steps; raise agents.{agent.name}.max_steps"
        fail(call, RUN_REASON_MAX_STEPS, RunError(type="MaxSteps", message=f"{message}, or retry it"))
    steps.under_way.add(call)
    try:
        return await next()
    finally:
        steps.under_way.discard(call)
        steps.last_end = time.monotonic()
        if call.refunded:
            steps.counted.discard(id)


async def _let_others_finish(call: Call, steps: _Steps) -> None:
    """In a wide fan-out most of the steps within the limit still wait for a slot, and a retry should find them done."""
    steps.under_way.difference_update(call.enclosing())
    start = time.monotonic()
    while steps.under_way and call.scope.latch.stop is None and not blocks_a_loop():
        await call.scope.bridge.call(asyncio.sleep(_POLL_SECONDS))
        if time.monotonic() > max(start, steps.last_end) + PATIENCE:
            return
