"""The link that limits a run's steps."""

from typing import Any

from stepwell.v1.run_pb2 import RUN_REASON_MAX_STEPS, RunError
from stepwell_scheduler.calls.call import Call, Next
from stepwell_scheduler.calls.stopping import fail


async def limit_steps(call: Call, next: Next) -> Any:
    if not call.counts:
        return await next()
    scope, claim = call.scope, call.scope.claim
    limit = scope.agent.settings.max_steps
    scope.steps.add(id := call.step.id)
    if claim.run.run.usage.steps - claim.steps_before_retry + len(scope.steps) > limit:
        message = f"the run reached its limit of {limit} steps; raise agents.{scope.agent.name}.max_steps, or retry it"
        fail(call, RUN_REASON_MAX_STEPS, RunError(type="MaxSteps", message=message))
    try:
        return await next()
    finally:
        if call.step.replayed:
            scope.steps.discard(id)
