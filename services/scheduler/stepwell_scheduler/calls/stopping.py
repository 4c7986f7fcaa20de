"""The link that lets no call start once its run has stopped, except those of background work."""

import contextlib
from typing import Any, NoReturn

from langgraph._internal._constants import CONFIG_KEY_TASK_ID

from stepwell.v1.run_pb2 import RUN_STATE_SUCCEEDED, RunError, RunReason
from stepwell_scheduler.calls.call import SHARED_WORKER, Call, Detached, ModelCall, Next, ToolCall
from stepwell_scheduler.concurrency.bridge import blocks_a_loop, wait
from stepwell_scheduler.context.stop_signal import PATIENCE, Stop, Stopped, failure


class Refused(Stopped):
    """Raised by a link that has found the latch tripped, and caught by the first link."""


def refuse(call: Call, stop: Stop) -> NoReturn:
    call.scope.latch.trip(stop)
    raise Refused


def fail(call: Call, reason: RunReason.ValueType, error: RunError) -> NoReturn:
    refuse(call, Stop(failure(reason, error), PATIENCE))


async def check_latch(call: Call, next: Next) -> Any:
    latch = call.scope.latch
    if SHARED_WORKER.get() or (latch.stop and _outlives_its_node(call)):
        _detach(call)
    if latch.stop is None:
        with contextlib.suppress(Refused):
            return await next()
    if latch.stop and latch.stop.release and latch.stop.release.state == RUN_STATE_SUCCEEDED and not call.ran:
        _detach(call)
    # The call is parked: raising now would make LangGraph cancel its neighbours, and cut their writes off.
    for outer in call.ancestors():
        latch.write_ended(outer)
    if blocks_a_loop():
        latch.sealed = True
    else:
        await wait(latch.opened)
    raise Stopped


def _outlives_its_node(call: Call) -> bool:
    """A node that raised or asked will run again, and would repeat a tool call that the journal had not seen."""
    latch, task = call.scope.latch, call.anchor.get(CONFIG_KEY_TASK_ID)
    return task in latch.finished_tasks or (task in latch.halted_tasks and isinstance(call, ModelCall))


def _detach(call: Call) -> NoReturn:
    """Background work goes on as it would alone, unless that would take a call past a policy that guards it."""
    needs_gateway = isinstance(call, ToolCall) and (call.hosted or call.policy.needs_gateway)
    if not (needs_gateway or call.scope.agent.settings.guardrails):
        raise Detached
    raise RuntimeError(
        f"{call.step.name} was called by a background task that belongs to no run, where its policies cannot apply; "
        "call it from a node"
    )
