"""The link that lets no call start once its run has stopped."""

from typing import Any, NoReturn

from stepwell.v1.run_pb2 import RUN_STATE_SUCCEEDED, RunError, RunReason
from stepwell_scheduler.bridge import blocks_a_loop, wait
from stepwell_scheduler.calls.call import Call, Next
from stepwell_scheduler.runs.latch import PATIENCE, Stop, Stopped, failure


class Refused(Stopped):
    """Raised by a link that has found the latch tripped, and caught by the first link."""


def refuse(call: Call, stop: Stop) -> NoReturn:
    call.scope.latch.trip(stop)
    raise Refused


def fail(call: Call, reason: RunReason.ValueType, error: RunError) -> NoReturn:
    refuse(call, Stop(failure(reason, error), PATIENCE))


async def check_latch(call: Call, next: Next) -> Any:
    latch = call.scope.latch
    if latch.sealed and latch.stop and latch.stop.release and latch.stop.release.state == RUN_STATE_SUCCEEDED:
        raise RuntimeError(
            f"{call.step.name} was called by a task that outlived the run that started it; "
            "start background tasks with `context=contextvars.Context()`, outside Stepwell's care"
        )
    if latch.stop is None:
        try:
            return await next()
        except Refused:
            pass
    # The call is parked: raising now would make LangGraph cancel its neighbours, and cut their writes off.
    for outer in call.ancestors():
        latch.write_ended(outer)
    if blocks_a_loop():
        latch.sealed = True
    else:
        await wait(latch.opened)
    raise Stopped
