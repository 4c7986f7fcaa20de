"""Counts a run's steps, and fails the run at its limit."""

import asyncio
import time
from typing import Any, NoReturn

from stepwell.v1.run_pb2 import RUN_REASON_MAX_STEPS, RunError
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.concurrency.blocking import blocks_a_loop
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.context.stop_signal import WRITE_GRACE_SECONDS
from stepwell_scheduler.policies.budgets.family import FamilyShare, lineage_of
from stepwell_scheduler.policies.policy import Links, Policy, Services

_POLL_SECONDS = 0.05


class RunSteps:
    """The steps of one claim that are under way, and how many it may take in all."""

    def __init__(self, run: RunContext, services: Services) -> None:
        self.room = run.agent.settings.max_steps - run.claim.run.run.usage.steps + run.claim.steps_before_retry
        self.share = services.per_run(FamilyShare).of(run)
        self.under_way: set[Call] = set()
        self.last_end = 0.0

    def refund(self, id: str) -> None:
        self.share.counted.discard(id)
        if self.share.in_family:
            self.share.tell()


class StepLimit(Policy):
    """Applies `max_steps`: the agent's to the run, and the root's to a family of runs."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._agent = agent
        self._steps = services.per_run(RunSteps)
        self._bridge = services.bridge

    def links(self) -> Links:
        return Links(model=self._count, tool=self._count)

    async def _count(self, call: Call, next: Next) -> Any:
        steps, id, agent = self._steps.of(call.run), call.step.id, self._agent
        steps.share.counted.add(id)
        if (taken := len(steps.share.counted)) > steps.room:
            await self._stop(call, steps, f"the run reached its limit of {agent.settings.max_steps} steps", agent.name)
        if steps.share.in_family:
            root = lineage_of(call.run)
            if taken + (await steps.share.ask(new_steps=True)).others.steps > root.max_steps:
                reached = f"the root run and its children reached their limit of {root.max_steps} steps"
                await self._stop(call, steps, reached, root.root_agent)
        steps.under_way.add(call)
        try:
            return await next()
        finally:
            steps.under_way.discard(call)
            steps.last_end = time.monotonic()
            if call.refunded:
                steps.refund(id)

    async def _stop(self, call: Call, steps: RunSteps, reached: str, agent: str) -> NoReturn:
        steps.refund(call.step.id)
        await self._let_others_finish(call, steps)
        message = f"{reached}; raise agents.{agent}.max_steps, or retry it"
        fail(call, RUN_REASON_MAX_STEPS, RunError(type="MaxSteps", message=message))

    async def _let_others_finish(self, call: Call, steps: RunSteps) -> None:
        """In a wide fan-out most steps within the limit still wait for a slot, and a retry should find them done."""
        steps.under_way.difference_update(call.enclosing())
        start = time.monotonic()
        while steps.under_way and not call.run.stop.is_set and not blocks_a_loop():
            await self._bridge.call(asyncio.sleep(_POLL_SECONDS))
            if time.monotonic() > max(start, steps.last_end) + WRITE_GRACE_SECONDS:
                return
