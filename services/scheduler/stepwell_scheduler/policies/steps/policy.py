"""The link that limits a run's steps."""

import asyncio
import time
from typing import Any, NoReturn

from stepwell.v1.run_pb2 import RUN_REASON_MAX_STEPS, RunError
from stepwell_scheduler.calls.call import Call, Next
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.concurrency.bridge import blocks_a_loop
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.stop_signal import PATIENCE
from stepwell_scheduler.policies.budgets.family import FamilyShare, lineage_of

_POLL_SECONDS = 0.05


class Steps:
    def __init__(self, scope: Scope) -> None:
        self.room = scope.agent.settings.max_steps - scope.claim.run.run.usage.steps + scope.claim.steps_before_retry
        self.counted = scope.part(FamilyShare).counted
        self.under_way: set[Call] = set()
        self.last_end = 0.0
        self._scope = scope

    def refund(self, id: str) -> None:
        self.counted.discard(id)
        if self._scope.in_family:
            self._scope.part(FamilyShare).tell()


async def limit_steps(call: Call, next: Next) -> Any:
    steps, id = call.scope.part(Steps), call.step.id
    steps.counted.add(id)
    taken, agent = len(steps.counted), call.scope.agent
    if taken > steps.room:
        await _stop(call, steps, f"the run reached its limit of {agent.settings.max_steps} steps", agent.name)
    if call.scope.in_family:
        root = lineage_of(call.scope)
        if taken + (await call.scope.part(FamilyShare).ask(new_steps=True)).others.steps > root.max_steps:
            reached = f"the root run and its children reached their limit of {root.max_steps} steps"
            await _stop(call, steps, reached, root.root_agent)
    steps.under_way.add(call)
    try:
        return await next()
    finally:
        steps.under_way.discard(call)
        steps.last_end = time.monotonic()
        if call.refunded:
            steps.refund(id)


async def _stop(call: Call, steps: Steps, reached: str, agent: str) -> NoReturn:
    steps.refund(call.step.id)
    await _let_others_finish(call, steps)
    message = f"{reached}; raise agents.{agent}.max_steps, or retry it"
    fail(call, RUN_REASON_MAX_STEPS, RunError(type="MaxSteps", message=message))


async def _let_others_finish(call: Call, steps: Steps) -> None:
    """In a wide fan-out most of the steps within the limit still wait for a slot, and a retry should find them done."""
    steps.under_way.difference_update(call.enclosing())
    start = time.monotonic()
    while steps.under_way and call.scope.latch.stop is None and not blocks_a_loop():
        await call.scope.bridge.call(asyncio.sleep(_POLL_SECONDS))
        if time.monotonic() > max(start, steps.last_end) + PATIENCE:
            return
