"""The link that makes a step wait for a slot of its scheduler, and first for those of any configured caps."""

import concurrent.futures
from concurrent.futures import FIRST_COMPLETED, Future
from typing import Any

from stepwell.v1.run_pb2 import RUN_ACTIVITY_SLOT
from stepwell_scheduler.calls.call import Call, ModelCall, Next, ToolCall
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.concurrency.bridge import blocks_a_loop, is_blocking, wait
from stepwell_scheduler.concurrency.slot_pool import SESSION_SHARE, SlotPool
from stepwell_scheduler.context.run_context import Scope

_STALL_SECONDS = 2.0


async def hold_slot(call: Call, next: Next) -> Any:
    # A nested step borrows its parent's slot, or two tools that each call a model would deadlock. So would a step
    # that blocks the loop on which the slots' holders run.
    if not call.needs_slot or any(outer.holds_slot for outer in call.enclosing()) or blocks_a_loop():
        return await next()
    await take_slot(call)
    try:
        if call.scope.latch.stop is not None:
            raise Refused
        return await next()
    finally:
        free_slot(call)


async def take_slot(call: Call) -> None:
    entered: list[SlotPool] = []
    try:
        for gate in _gates(call):
            if await _enter(call, gate):
                entered.append(gate)
    except BaseException:
        for gate in entered:
            gate.leave(_session(call))
        raise
    call.holds_slot, call.gates = True, entered


def free_slot(call: Call) -> None:
    if call.holds_slot:
        call.holds_slot = False
        for gate in reversed(call.gates):
            gate.leave(_session(call))


def leave_permit_line(call: ToolCall) -> None:
    """The call has its permit, so the run's next call of that tool may ask for one."""
    if call.holds_slot and (gate := _permit_gate(call)) and gate in call.gates:
        call.gates.remove(gate)
        gate.leave(_session(call))


def _permit_gate(call: Call) -> SlotPool | None:
    """Lets few of a run's calls wait for a tool's permits, or a fan-out would fill that line, and the slots too."""
    if isinstance(call, ToolCall) and (call.policy.rate or call.policy.max_concurrency) and _session(call):
        gates = call.scope.part(_permit_gates)
        return gates.setdefault(call.step.name, SlotPool(SESSION_SHARE, call.scope.settings.scheduler.ageing))
    return None


def _permit_gates(scope: Scope) -> dict[str, SlotPool]:
    return {}


def _gates(call: Call) -> list[SlotPool]:
    session, scheduler = call.scope.gates
    models = call.scope.agent.model_gate if isinstance(call, ModelCall) else None
    return [gate for gate in (session, _permit_gate(call), models, scheduler) if gate]


def _session(call: Call) -> tuple[str, str] | None:
    """Whose share the step counts against. A configured cap takes the place of the share."""
    lease = call.scope.claim.lease
    return None if call.scope.gates[0] else (lease.tenant, lease.session_id)


async def _enter(call: Call, gate: SlotPool) -> bool:
    claim, recorder = call.scope.claim, call.scope.recorder
    run, session = claim.run.run, _session(call)
    if (turn := gate.enter(claim.lease.tenant, run.user_id, run.priority + call.priority, session)) is None:
        return True
    recorder.activity(RUN_ACTIVITY_SLOT, +1)
    granted = False
    try:
        if is_blocking():
            granted = _block_for(call, turn)
        else:
            await wait(turn)
            granted = True
    finally:
        recorder.activity(RUN_ACTIVITY_SLOT, -1)
        if not granted:
            gate.give_up(turn, session)
    return granted


def _block_for(call: Call, turn: Future[None]) -> bool:
    """A thread cannot be cancelled, so it looks out for the stop itself. It also goes without a slot if the graph
    loop has stalled, as under `model.batch()` in an async node: the loop may be waiting for this very thread."""
    # A wide fan-out could otherwise fill the pool with waiters, and the slots' holders need workers to end.
    with call.scope.bridge.spare_thread():
        while not concurrent.futures.wait([turn, call.scope.latch.opened], _STALL_SECONDS, FIRST_COMPLETED).done:
            if call.scope.bridge.graphs_are_stalled(_STALL_SECONDS):
                break
    return turn.done()
