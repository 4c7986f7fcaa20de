"""The link that records a step: its event, its usage and its place in the trace."""

import time
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph._internal._constants import CONFIG_KEY_RUNTIME
from langgraph.errors import GraphBubbleUp

from stepwell.v1.run_pb2 import EVENT_KIND_RESET, RUN_ACTIVITY_MODEL, RUN_ACTIVITY_TOOL
from stepwell_scheduler import plain
from stepwell_scheduler.calls.call import Call, ModelCall, Next, ToolCall
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.engine.providers import finish_reason
from stepwell_scheduler.policies.tracing.metrics import count_step
from stepwell_scheduler.storage.event_sink import NOTHING


async def trace(call: Call, next: Next) -> Any:
    recorder, step = call.scope.recorder, call.step
    activity = RUN_ACTIVITY_MODEL if isinstance(call, ModelCall) else RUN_ACTIVITY_TOOL
    if isinstance(call, ModelCall):
        _reset_earlier_attempts(call)
    given, input_ref, output, began = call.input, call.input_ref(), NOTHING, True
    call.working_since = time.time_ns()
    recorder.activity(activity, +1)
    try:
        result = await next()
        output = call.output(result)
        if isinstance(call, ModelCall) and call.replies:
            step.provider = str(call.replies[0].response_metadata.get("model_provider") or "")
            step.finish_reasons[:] = map(finish_reason, call.replies)
            step.reasoning = "\n\n".join(thought for reply in call.replies for thought in _reasoning(reply))
        return result
    except Refused:
        began = call.ran
        raise
    except (GraphBubbleUp, GeneratorExit):
        raise  # A pause, a handoff or a stream that was not read to its end is no error.
    except BaseException as error:
        if isinstance(call.parent, ToolCall):
            call.parent.unrelated_errors.append(error)
        step.error.CopyFrom(plain.to_error(error, with_traceback=isinstance(error, Exception)))
        raise
    finally:
        recorder.activity(activity, -1)
        if began:
            step.usage.steps = int(call.counts and not call.refunded)
            call.stamp()
            count_step(call.scope.agent.name, step, call.scope.claim.lease.tenant)
            # An approver may have edited the arguments.
            recorder.step(step, input_ref if call.input is given else call.input_ref(), output)


def _reasoning(reply: BaseMessage) -> list[str]:
    if isinstance(reply.content, str) and "reasoning_content" not in reply.additional_kwargs:
        return []
    thoughts = (block.get("reasoning") for block in reply.content_blocks if block["type"] == "reasoning")
    return [plain.to_text(thought) for thought in thoughts if isinstance(thought, str) and thought]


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
