"""The link that limits a run's steps."""

from typing import Any

from stepwell.v1.run_pb2 import RUN_REASON_MAX_STEPS, RunError
from stepwell_scheduler.calls.call import Call, Next
from stepwell_scheduler.calls.stopping import refuse
from stepwell_scheduler.runs.latch import Stop, failure

_PATIENCE = 30.0


async def limit_steps(call: Call, next: Next) -> Any:
    scope, claim = call.scope, call.scope.claim
    limit = scope.agent.settings.max_steps
    scope.steps.add(call.step.id)
    if claim.run.run.usage.steps - claim.steps_before_retry + len(scope.steps) > limit:
        message = f"the run reached its limit of {limit} steps; raise agents.{scope.agent.name}.max_steps, or retry it"
        refuse(call, Stop(failure(RUN_REASON_MAX_STEPS, RunError(type="MaxSteps", message=message)), _PATIENCE))
    try:
        return await next()
    finally:
        if call.step.replayed:
            scope.steps.discard(call.step.id)
