"""The link that records a step: its event, its usage and its place in the trace."""

import time
from typing import Any

from langgraph.errors import GraphBubbleUp

from stepwell.v1.run_pb2 import RUN_ACTIVITY_MODEL, RUN_ACTIVITY_TOOL
from stepwell_scheduler import plain
from stepwell_scheduler.calls.call import Call, ModelCall, Next
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.runs.recorder import NOTHING


async def trace(call: Call, next: Next) -> Any:
    recorder, step = call.scope.recorder, call.step
    activity = RUN_ACTIVITY_MODEL if isinstance(call, ModelCall) else RUN_ACTIVITY_TOOL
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
            step.usage.steps = int(call.counts and not step.replayed)
            recorder.step(step, input, output)
