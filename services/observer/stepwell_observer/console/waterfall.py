"""Arranges a family's runs, steps and decisions as rows on one time axis."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from stepwell.v1.run_pb2 import RUN_STATE_QUEUED, RUN_STATE_RUNNING, Run
from stepwell.v1.trace_pb2 import Decision, GetTraceResponse, Phase, Step
from stepwell_observer.console.axis import Axis
from stepwell_observer.console.formatting import FINAL, elapsed, seconds, word


@dataclass(frozen=True, slots=True)
class Stretch:
    """Represents the interval that a run spent in one state."""

    kind: str
    """A run's state, or "crashed" for the queue after a crash."""
    reason: str
    start: float
    end: float


@dataclass(slots=True, eq=False)
class Row:
    """Represents one row of the waterfall, which shows a step, a decision, or else the run itself."""

    run: Run
    depth: int
    start: float
    step: Step | None = None
    decision: Decision | None = None
    stretches: list[Stretch] = field(default_factory=list)
    is_open: bool = False
    """The step is under way, and its duration is that so far."""
    tokens: int = 0
    usd: float = 0
    """For a run, what it and the runs below it have spent."""

    @property
    def id(self) -> str:
        return self.step.id if self.step else ""

    @property
    def working(self) -> tuple[float, float]:
        began = self.start + seconds(self.step.wait) if self.step else self.start
        return began, began + seconds(self.step.duration) if self.step else began


class Waterfall:
    """Lays out the traces of a run and its descendants as nested rows."""

    def __init__(self, family: Mapping[str, GetTraceResponse]) -> None:
        self._family = family
        self.rows = list(self._run_rows(next(iter(family.values())), 0))
        root = self.rows[0]
        end = max(root.start + elapsed(root.run), *(row.working[1] for row in self.rows))
        self.axis = Axis(root.start, end, [(one.start, one.end) for one in root.stretches if one.kind != "running"])

    def _run_rows(self, trace: GetTraceResponse, depth: int) -> Iterator[Row]:
        run = trace.run
        tokens, usd = self._spent(run)
        yield Row(run, depth, seconds(run.create_time), stretches=_stretches(trace), tokens=tokens, usd=usd)
        ended = {step.id for step in trace.steps}
        steps = [*trace.steps, *(_as_of_now(step) for step in trace.open_steps if step.id not in ended)]
        known = {step.id for step in steps}
        # By the id of the step that holds them. What a missing step holds goes directly under the run.
        inside: defaultdict[str, list[Row]] = defaultdict(list)
        for step in steps:
            holder = step.parent_step_id if step.parent_step_id in known else ""
            inside[holder].append(Row(run, 0, seconds(step.start_time), step=step, is_open=step.id not in ended))
        children = [id for id in run.child_run_ids if id in self._family]
        for decision in trace.decisions:
            # The child's own row says as much.
            if decision.source != "child" or not any(id in decision.message for id in children):
                holder = decision.step_id if decision.step_id in known else ""
                inside[holder].append(Row(run, 0, seconds(decision.create_time), decision=decision))
        for child in (self._family[id].run for id in children):
            inside[""].append(Row(child, 0, seconds(child.create_time)))
        yield from self._rows_inside("", inside, depth + 1)

    def _spent(self, run: Run) -> tuple[int, float]:
        """A run with no parent knows what all below it have spent, even those that are not drawn."""
        below = [self._spent(self._family[id].run) for id in run.child_run_ids if id in self._family]
        tokens = max(run.child_tokens, sum(tokens for tokens, _ in below))
        return run.usage.total_tokens + tokens, run.usage.usd + max(run.child_usd, sum(usd for _, usd in below))

    def _rows_inside(self, holder: str, inside: dict[str, list[Row]], depth: int) -> Iterator[Row]:
        for row in sorted(inside.pop(holder, ()), key=lambda row: row.start):
            row.depth = depth
            if row.step:
                yield row
                yield from self._rows_inside(row.step.id, inside, depth + 1)
            elif row.decision:
                yield row
            else:
                yield from self._run_rows(self._family[row.run.id], depth)


def _as_of_now(step: Step) -> Step:
    step.duration.FromNanoseconds(max(time.time_ns() - step.start_time.ToNanoseconds(), 0))
    return step


def _stretches(trace: GetTraceResponse) -> list[Stretch]:
    run = trace.run
    phases = list(trace.phases) or [Phase(state=RUN_STATE_RUNNING, start_time=run.create_time)]
    ends = [*(seconds(phase.start_time) for phase in phases[1:]), seconds(run.update_time)]
    if run.state not in FINAL:
        ends[-1] = time.time()
    stretches = []
    for (before, phase), end in zip(itertools.pairwise([phases[0], *phases]), ends, strict=True):
        crashed = phase.state == RUN_STATE_QUEUED and phase.attempt > before.attempt
        kind = "crashed" if crashed else word(phase, "state")
        stretches.append(Stretch(kind, word(phase, "reason"), seconds(phase.start_time), end))
    return stretches[:-1] if phases[-1].state in FINAL else stretches
