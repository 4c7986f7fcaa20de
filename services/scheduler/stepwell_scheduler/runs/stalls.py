"""Notices a run whose tool or node neither ends nor shows progress. It says so, and much later it stops the run."""

import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import structlog
from prometheus_client import Gauge

from stepwell.v1 import run_pb2
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.stop_signal import Stop
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.policies.steps.policy import RunSteps
from stepwell_scheduler.runs.execution import Execution
from stepwell_scheduler.runs.held_runs import HeldRuns
from stepwell_scheduler.runs.stacks import waiting_lines
from stepwell_scheduler.storage.releases import failure, handed_back

log = structlog.get_logger()

CHECK_SECONDS = 1.0
_OVERDUE = Gauge("stepwell_runs_overdue", "Runs here that have shown no progress for their agent's overdue_after.")


@dataclass(slots=True)
class _Silence:
    """A period in which a run has added nothing to its commits."""

    additions: int
    since: float
    is_overdue: bool = False


class StallWatcher:
    """Watches the held runs from the service loop. Progress is anything that a run adds to its commits."""

    def __init__(self, held: HeldRuns, services: Services) -> None:
        self._held = held
        self._steps = services.per_run(RunSteps)
        self._silences: weakref.WeakKeyDictionary[Execution, _Silence] = weakref.WeakKeyDictionary()

    async def check(self) -> None:
        now, overdue = time.monotonic(), 0
        for execution in self._held.all():
            run, committer, silence = execution.run, execution.committer, self._silences.get(execution)
            calls = list(self._steps.of(run).under_way)
            if silence is None or silence.additions != committer.additions or self._has_a_bound(execution, calls):
                if silence and silence.is_overdue:
                    run.events.activity(run_pb2.RUN_ACTIVITY_OVERDUE, -1)
                self._silences[execution] = _Silence(committer.additions, now)
            elif now - silence.since >= run.agent.settings.stall_timeout:
                _stop(execution, calls)
            elif now - silence.since >= run.agent.settings.overdue_after:
                overdue += 1
                if not silence.is_overdue:
                    _report(execution, calls)
                    silence.is_overdue, silence.additions = True, committer.additions
        _OVERDUE.set(overdue)

    def _has_a_bound(self, execution: Execution, calls: Sequence[Call]) -> bool:
        """Say whether the run waits for Stepwell, or for a call that has a timeout of its own."""
        if execution.run.stop.is_set or execution.committer.is_slow or self._held.waits_for_a_child(execution.run):
            return True
        return not all(
            isinstance(one, ToolCall) and one.ran and not (one.hosted or one.policy.timeout) for one in calls
        )


def _subject(calls: Sequence[Call]) -> str:
    return f"the tool {', '.join(sorted({call.step.name for call in calls}))}" if calls else "a node"


def _report(execution: Execution, calls: Sequence[Call]) -> None:
    run, settings = execution.run, execution.run.agent.settings
    message = f"{_subject(calls)} is overdue: no progress for {settings.overdue_after:g} s"
    log.warning(message, run=run.id, agent=run.agent.name, at=waiting_lines(execution.active))
    run.events.activity(run_pb2.RUN_ACTIVITY_OVERDUE, +1)
    run.trace.notice((), "limit", f"{message}; it is stopped at {settings.stall_timeout:g} s")
    execution.committer.flush()


def _stop(execution: Execution, calls: Sequence[Call]) -> None:
    run, lines = execution.run, waiting_lines(execution.active)
    name, seconds = run.agent.name, run.agent.settings.stall_timeout
    message = f"{_subject(calls)} made no progress for {seconds:g} s, which is agents.{name}.stall_timeout"
    log.error(message, run=run.id, agent=name, at=lines)
    if any(isinstance(call, ToolCall) and call.effect == "write" and not call.only_delegates for call in calls):
        # When the node starts again it finds the write's outcome unknown, and the tool's policy decides.
        run.stop.set(Stop(handed_back(), 0))
    else:
        error = run_pb2.RunError(type="Stalled", message=message, traceback="\n".join(lines))
        run.stop.set(Stop(failure(run_pb2.RUN_REASON_TIMEOUT, error), 0))
