"""A scheduler's slots, and those of the configured caps."""

import asyncio
import concurrent.futures
import threading
from concurrent.futures import FIRST_COMPLETED, Future

from prometheus_client import Gauge

from stepwell.v1.run_pb2 import RUN_ACTIVITY_SLOT
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.concurrency.blocking import is_blocking, wait
from stepwell_scheduler.concurrency.slot_pool import SESSION_SHARE, SlotPool
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.policies.policy import Services

_SLOTS = Gauge("stepwell_slots", "This scheduler's slots.")
_SLOTS_IN_USE = Gauge("stepwell_slots_in_use", "Steps that hold one of them.")
_STEPS_WAITING = Gauge("stepwell_steps_waiting", "Steps that wait for one of them.")
_STALL_SECONDS = 2.0


class _RunPools:
    """The pools that belong to one run."""

    def __init__(self, run: RunContext, services: Services) -> None:
        limits = services.settings.scheduler
        self.session = SlotPool(limits.session_slots, limits.ageing) if limits.session_slots else None
        self.permit_queues: dict[str, SlotPool] = {}


class Slots:
    """Gives each step a slot in every pool that applies to it. Thread-safe.

    It keeps no reference to a call. A stream that its reader has dropped must be free to be collected, and so closed.
    """

    def __init__(self, services: Services) -> None:
        self._limits = limits = services.settings.scheduler
        self._bridge = services.bridge
        self._runs = services.per_run(_RunPools)
        self._scheduler = pool = SlotPool(limits.slots, limits.ageing)
        self._models = {
            name: SlotPool(size, limits.ageing)
            for name, agent in services.settings.agents.items()
            if (size := agent.models.max_concurrency)
        }
        self._lock = threading.Lock()
        _SLOTS.set(limits.slots)
        _SLOTS_IN_USE.set_function(lambda: limits.slots - pool.free)
        _STEPS_WAITING.set_function(lambda: pool.waiting)

    def is_held_by(self, call: Call) -> bool:
        return call.slots is not None

    async def take(self, call: Call) -> None:
        entered: list[SlotPool] = []
        try:
            for pool in self._pools(call):
                if await self._enter(call, pool):
                    entered.append(pool)
        except BaseException:
            for pool in entered:
                pool.leave(self._session(call))
            raise
        call.slots = entered

    def free(self, call: Call) -> None:
        with self._lock:
            held, call.slots = call.slots, None
        for pool in reversed(held or ()):
            pool.leave(self._session(call))

    async def sleep_without(self, call: Call, seconds: float) -> None:
        """Let other steps have the call's slot, if it holds one, for that long."""
        held = self.is_held_by(call)
        self.free(call)
        await self._bridge.call(asyncio.sleep(seconds))
        if held:
            await self.take(call)

    def leave_permit_queue(self, call: ToolCall) -> None:
        """The call has its permit, so the run's next call of that tool may ask for one."""
        if (pool := self._permit_queue(call)) and pool in (held := call.slots or []):
            held.remove(pool)
            pool.leave(self._session(call))

    def _pools(self, call: Call) -> list[SlotPool]:
        session = self._runs.of(call.run).session if self._limits.session_slots else None
        models = self._models.get(call.run.agent.name) if isinstance(call, ModelCall) else None
        return [pool for pool in (session, self._permit_queue(call), models, self._scheduler) if pool]

    def _permit_queue(self, call: Call) -> SlotPool | None:
        """Let few of a run's calls wait for a tool's permits, or a fan-out would fill that queue, and the slots too."""
        if isinstance(call, ToolCall) and (call.policy.rate or call.policy.max_concurrency) and self._session(call):
            pools = self._runs.of(call.run).permit_queues
            return pools.setdefault(call.step.name, SlotPool(SESSION_SHARE, self._limits.ageing))
        return None

    def _session(self, call: Call) -> tuple[str, str] | None:
        """Say whose share the step counts against. A configured cap takes the place of the share."""
        lease = call.run.claim.lease
        return None if self._limits.session_slots else (lease.tenant, lease.session_id)

    async def _enter(self, call: Call, pool: SlotPool) -> bool:
        run, session, priority = call.run, self._session(call), call.run.claim.run.run.priority + call.priority
        if (turn := pool.enter(run.tenant, run.user_id, priority, session)) is None:
            return True
        granted = False
        try:
            with run.events.doing(RUN_ACTIVITY_SLOT):
                if is_blocking():
                    granted = self._block_for(call, turn)
                else:
                    await wait(turn)
                    granted = True
        finally:
            if not granted:
                pool.give_up(turn, session)
        return granted

    def _block_for(self, call: Call, turn: Future[None]) -> bool:
        """A thread cannot be cancelled, so it looks out for the stop itself. It also goes without a slot if the graph
        loop has stalled, as under `model.batch()` in an async node: the loop may be waiting for this very thread."""
        # A wide fan-out could otherwise fill the pool with waiters, and the slots' holders need workers to end.
        with self._bridge.spare_thread():
            either = [turn, call.run.stop.when_cancelled]
            while not concurrent.futures.wait(either, _STALL_SECONDS, FIRST_COMPLETED).done:
                if self._bridge.graphs_are_stalled(_STALL_SECONDS):
                    break
        return turn.done()
