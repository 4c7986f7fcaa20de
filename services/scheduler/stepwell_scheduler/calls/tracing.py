"""The link that records a step: its event, its usage and its place in the trace."""

import time
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_RUNTIME
from langgraph.errors import GraphBubbleUp

from stepwell.v1.run_pb2 import EVENT_KIND_RESET, RUN_ACTIVITY_MODEL, RUN_ACTIVITY_TOOL
from stepwell_scheduler import plain
from stepwell_scheduler.calls.call import Call, ModelCall, Next
from stepwell_scheduler.calls.metrics import count_step
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.runs.recorder import NOTHING
from stepwell_scheduler.runs.scope import Scope


async def trace(call: Call, next: Next) -> Any:
    recorder, step = call.scope.recorder, call.step
    activity = RUN_ACTIVITY_MODEL if isinstance(call, ModelCall) else RUN_ACTIVITY_TOOL
    if isinstance(call, ModelCall):
        _reset_earlier_attempts(call)
    given = call.input
    input, output, began = recorder.snapshot(call.input), NOTHING, True
    step.start_time.FromNanoseconds(time.time_ns())
    start = time.perf_counter_ns()
    recorder.activity(activity, +1)
    try:
        result = await next()
        output = call.output(result)
        return result
    except Refused:
        began = call.ran
        raise
    except (GraphBubbleUp, GeneratorExit):
        raise  # A pause, a handoff or a stream that was not read to its end is no error.
    except BaseException as error:
        step.error.CopyFrom(plain.to_error(error, with_traceback=isinstance(error, Exception)))
        raise
    finally:
        recorder.activity(activity, -1)
        if began:
            step.duration.FromNanoseconds(time.perf_counter_ns() - start)
            step.usage.steps = int(call.counts and not call.refunded)
            count_step(call.scope.agent.name, step)
            # An approver may have edited the arguments.
            recorder.step(step, input if call.input is given else recorder.snapshot(call.input), output)


def _model_steps(scope: Scope) -> dict[str, tuple[int, list[str]]]:
    """For each task, its node's present attempt and the model calls of that attempt."""
    return {}


def _reset_earlier_attempts(call: ModelCall) -> None:
    """A node that its RetryPolicy runs again streams its reply again."""
    info, tasks = getattr(call.where.get(CONFIG_KEY_RUNTIME), "execution_info", None), call.scope.part(_model_steps)
    now = info.node_attempt if info else 1
    attempt, ids = tasks.setdefault(call.task_id, (now, []))
    if attempt != now:
        call.scope.recorder.event(EVENT_KIND_RESET, call.namespace, {"step_ids": ids})
        tasks[call.task_id] = now, (ids := [])
    ids.append(call.step.id)
