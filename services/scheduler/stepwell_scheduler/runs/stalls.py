"""Notices a run whose tool or node neither ends nor shows progress. It says so, and much later it stops the run."""

import time
import weakref
from dataclasses import dataclass

import structlog
from prometheus_client import Gauge

from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import Release
from stepwell_scheduler.calls.call import ToolCall
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.stop_signal import Stop, failure
from stepwell_scheduler.policies.steps.policy import Steps
from stepwell_scheduler.runs.held_runs import Executions
from stepwell_scheduler.runs.stacks import waiting_lines

log = structlog.get_logger()

LOOK_SECONDS = 1.0
_OVERDUE = Gauge("stepwell_runs_overdue", "Runs here that have shown no progress for their agent's overdue_after.")


@dataclass(slots=True)
class _Silence:
    additions: int
    since: float
    is_overdue: bool = False


class StallWatcher:
    """Lives on the service loop. Progress is anything that a run adds to its commits, such as an event."""

    def __init__(self, executions: Executions) -> None:
        self._executions = executions
        self._silences: weakref.WeakKeyDictionary[object, _Silence] = weakref.WeakKeyDictionary()

    async def look(self) -> None:
        now, overdue = time.monotonic(), 0
        for execution in self._executions.all():
            scope, silence = execution.scope, self._silences.get(execution)
            if silence is None or silence.additions != scope.committer.additions or self._has_a_bound(scope):
                if silence and silence.is_overdue:
                    scope.recorder.activity(run_pb2.RUN_ACTIVITY_OVERDUE, -1)
                self._silences[execution] = _Silence(scope.committer.additions, now)
            elif now - silence.since >= scope.agent.settings.stall_timeout:
                _stop(scope)
            elif now - silence.since >= scope.agent.settings.overdue_after:
                overdue += 1
                if not silence.is_overdue:
                    _report(scope)
                    silence.is_overdue, silence.additions = True, scope.committer.additions
        _OVERDUE.set(overdue)

    def _has_a_bound(self, scope: Scope) -> bool:
        """Whether the run waits for Stepwell, or for a call that has a timeout of its own."""
        if scope.latch.stop or scope.committer.is_slow or self._executions.waits_for_a_child(scope):
            return True
        calls = list(scope.part(Steps).under_way)
        return not all(
            isinstance(one, ToolCall) and one.ran and not (one.hosted or one.policy.timeout) for one in calls
        )


def _subject(scope: Scope) -> str:
    tools = sorted({call.step.name for call in list(scope.part(Steps).under_way)})
    return f"the tool {', '.join(tools)}" if tools else "a node"


def _report(scope: Scope) -> None:
    settings = scope.agent.settings
    message = f"{_subject(scope)} is overdue: no progress for {settings.overdue_after:g} s"
    log.warning(message, run=scope.run_id, agent=scope.agent.name, at=waiting_lines(scope))
    scope.recorder.activity(run_pb2.RUN_ACTIVITY_OVERDUE, +1)
    scope.recorder.notice((), "limit", f"{message}; it is stopped at {settings.stall_timeout:g} s")
    scope.committer.flush()


def _stop(scope: Scope) -> None:
    lines, name = waiting_lines(scope), scope.agent.name
    seconds = scope.agent.settings.stall_timeout
    message = f"{_subject(scope)} made no progress for {seconds:g} s, which is agents.{name}.stall_timeout"
    log.error(message, run=scope.run_id, agent=name, at=lines)
    calls = [one for one in list(scope.part(Steps).under_way) if isinstance(one, ToolCall)]
    if any(call.effect == "write" and not call.only_delegates for call in calls):
        # When the node starts again it finds the write's outcome unknown, and the tool's policy decides.
        scope.latch.trip(Stop(Release(state=run_pb2.RUN_STATE_QUEUED), 0))
    else:
        error = run_pb2.RunError(type="Stalled", message=message, traceback="\n".join(lines))
        scope.latch.trip(Stop(failure(run_pb2.RUN_REASON_TIMEOUT, error), 0))
