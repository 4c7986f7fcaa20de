"""Parks the calls of a run that has stopped, and lets its background work go on."""

import contextlib
from typing import Any, NoReturn

from stepwell.v1.run_pb2 import RUN_STATE_SUCCEEDED
from stepwell_scheduler.calls.call import SHARED_WORKER, Call
from stepwell_scheduler.calls.chain import Detached, Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.concurrency.blocking import blocks_a_loop, wait
from stepwell_scheduler.context.stop_signal import Stopped
from stepwell_scheduler.policies.policy import Links, Policy


class StopCheck(Policy):
    """Lets no call start once the run's stop signal is set, and catches the `Refused` of the links inside it."""

    def links(self) -> Links:
        return Links(model=check_stop, internal=check_stop, tool=check_stop, child=check_stop)


async def check_stop(call: Call, next: Next) -> Any:
    stop = call.run.stop
    if SHARED_WORKER.get() or (stop.is_set and _outlives_its_node(call)):
        _detach(call)
    if not stop.is_set:
        with contextlib.suppress(Refused):
            return await next()
    if stop.reason and stop.reason.release and stop.reason.release.state == RUN_STATE_SUCCEEDED and not call.ran:
        _detach(call)
    # The call is parked: raising now would make LangGraph cancel its neighbours, and cut their writes off.
    for outer in call.ancestors():
        stop.write_ended(outer)
    if blocks_a_loop():
        stop.seal()
    else:
        await wait(stop.when_cancelled)
    raise Stopped


def _outlives_its_node(call: Call) -> bool:
    """A node that raised or asked will run again, and would repeat a tool call that the journal had not seen."""
    stop, task = call.run.stop, call.site.durable_task_id
    return task in stop.finished_tasks or (task in stop.halted_tasks and isinstance(call, ModelCall))


def _detach(call: Call) -> NoReturn:
    """Background work goes on as it would alone, unless that would take a call past a policy that guards it."""
    needs_gateway = isinstance(call, ToolCall) and (call.hosted or call.policy.needs_gateway)
    if not (needs_gateway or call.run.agent.settings.guardrails):
        raise Detached
    raise RuntimeError(
        f"{call.step.name} was called by a background task that belongs to no run, where its policies cannot apply; "
        "call it from a node"
    )
