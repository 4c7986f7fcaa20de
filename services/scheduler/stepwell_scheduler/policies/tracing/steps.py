"""Records each step: its event, its usage, its metrics and its place in the trace."""

import time
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphBubbleUp

from stepwell.v1.run_pb2 import RUN_ACTIVITY_MODEL, RUN_ACTIVITY_TOOL
from stepwell_scheduler import plain
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.providers import finish_reason
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.policies.tracing.metrics import count_step, declare_tools
from stepwell_scheduler.storage.trace_sink import NOTHING


def _model_steps(run: RunContext, services: Services) -> dict[str, tuple[int, list[str]]]:
    """For each task, this holds its node's present attempt and the model calls of that attempt."""
    return {}


class StepTracer(Policy):
    """Records each try of a model or a tool as a step."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._model_steps = services.per_run(_model_steps)
        declare_tools(services.settings.tools)

    def links(self) -> Links:
        return Links(model=self.trace, internal=self.trace, tool=self.trace)

    async def trace(self, call: Call, next: Next) -> Any:
        run, step = call.run, call.step
        activity = RUN_ACTIVITY_MODEL if isinstance(call, ModelCall) else RUN_ACTIVITY_TOOL
        if isinstance(call, ModelCall):
            self.note_shown(call, step.id)
        given, input_ref, output, began = call.input, call.input_ref(), NOTHING, True
        call.working_since = time.time_ns()
        step.start_time.FromNanoseconds(call.since)
        run.events.open_step(step, activity)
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
            run.events.close_step(step, activity)
            if began:
                step.usage.steps = int(call.counts and not call.refunded)
                call.stamp()
                count_step(run.agent.name, step, run.tenant)
                # An approver may have edited the arguments.
                run.trace.step(step, input_ref if call.input is given else call.input_ref(), output)

    def note_shown(self, call: ModelCall, step_id: str) -> None:
        """Watchers get the call's text under this step. It is retracted if a RetryPolicy runs the node again."""
        site, tasks = call.site, self._model_steps.of(call.run)
        attempt, ids = tasks.setdefault(site.task_id, (site.node_attempt, []))
        if attempt != site.node_attempt:
            call.run.events.reset(site.namespace, ids)
            tasks[site.task_id] = site.node_attempt, (ids := [])
        ids.append(step_id)


def _reasoning(reply: BaseMessage) -> list[str]:
    if isinstance(reply.content, str) and "reasoning_content" not in reply.additional_kwargs:
        return []
    thoughts = (block.get("reasoning") for block in reply.content_blocks if block["type"] == "reasoning")
    return [plain.to_text(thought) for thought in thoughts if isinstance(thought, str) and thought]
