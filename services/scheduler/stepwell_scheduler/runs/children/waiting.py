"""Follows a run's children, and lets go of the run when there is nothing for it to do but wait for a person."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stepwell._concurrency.tasks import wait_for
from stepwell.errors import ChildLimitReached, LeaseLost, Unavailable
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as pb
from stepwell_scheduler.calls.call import Call, ToolCall
from stepwell_scheduler.concurrency.bridge import wait
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.stop_signal import PATIENCE, Stop
from stepwell_scheduler.policies.budgets.family import FamilyShare
from stepwell_scheduler.policies.steps.policy import Steps

if TYPE_CHECKING:
    from stepwell_scheduler.app.graphs import Graphs
    from stepwell_scheduler.app.reader import Reader
    from stepwell_scheduler.runs.held_runs import Executions

# Hints can be lost, so a parent also looks for itself.
_POLL_SECONDS = 5.0
_SETTLE_SECONDS = 0.2
_FINAL = (run_pb2.RUN_STATE_SUCCEEDED, run_pb2.RUN_STATE_FAILED, run_pb2.RUN_STATE_CANCELLED)
_FIRST_SHOWN = (run_pb2.RUN_REASON_APPROVAL, run_pb2.RUN_REASON_OUTCOME_UNKNOWN, run_pb2.RUN_REASON_INTERRUPT)


@dataclass(frozen=True, slots=True)
class ChildRunServices:
    """The parts of a scheduler that a parent needs."""

    executions: "Executions"
    graphs: "Graphs"
    reader: "Reader"
    holder: str


class Waits:
    """Lives on the service loop."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._nursery = scope.nursery
        self._children: dict[Call, pb.StoredRun] = {}
        self._changes = 0
        self._reviewing = False
        scope.on_drain = self._review_soon

    async def follow(self, call: Call, request: pb.StartChildRequest) -> run_pb2.Run:
        """Start the child, or find it, and return it once it has ended. The caller cancels this if the run stops."""
        scope = self._scope
        with self._waiting(call):
            await self._prepare(request.run.agent)
            await self._start(call, request)
            while (run := await self._end_of(call, request.run.id)).state != run_pb2.RUN_STATE_SUCCEEDED:
                # The cause may be a stop of this run that it has not heard of, or one from before its retry.
                if (await self._start(call, request)).state in _FINAL:
                    break
        if scope.latch.stop is not None:
            raise asyncio.CancelledError
        return run

    @contextlib.contextmanager
    def _waiting(self, call: Call) -> Iterator[None]:
        scope, executions = self._scope, self._nursery.executions
        self._note(call, pb.StoredRun())
        executions.note_waiting(scope, True)
        scope.recorder.activity(run_pb2.RUN_ACTIVITY_CHILD, +1)
        try:
            yield
        except LeaseLost:
            scope.latch.trip(Stop(None, 0))
        finally:
            del self._children[call]
            self._review_soon()
            executions.note_waiting(scope, bool(self._children))
            scope.recorder.activity(run_pb2.RUN_ACTIVITY_CHILD, -1)

    async def _prepare(self, agent: str) -> None:
        scope = self._scope
        # An agent of this config is served somewhere, if not at this instant.
        if agent not in scope.settings.agents:
            await self._nursery.graphs.require(agent)
        # The child's id rests on its task's, which a crash would change unless the checkpoint has landed.
        await wait(scope.committer.flush_checkpoints())
        scope.in_family = True
        await scope.part(FamilyShare).exchange(new_steps=True)

    async def _start(self, call: Call, request: pb.StartChildRequest) -> run_pb2.Run:
        scope = self._scope
        try:
            response = await scope.peers.runs.StartChild(request)
        except ChildLimitReached as error:
            raise ChildLimitReached(f"{error}; raise agents.{scope.agent.name}.max_children") from None
        if response.started:
            call.notice("child", f"started {request.run.agent} as run {request.run.id}")
        if response.stop and (execution := self._nursery.executions.holding(scope)):
            execution.obey(response.stop)
        return response.run

    async def _end_of(self, call: Call, run_id: str) -> run_pb2.Run:
        nursery, ref = self._nursery, pb.RunRef(tenant=self._scope.claim.lease.tenant, run_id=run_id)
        with nursery.executions.followers.follow(ref, events=False) as follower:
            while not (follower.ended and follower.ended.HasField("output_json")):
                follower.woken.clear()
                stored = (await self._scope.peers.runs.ReadRun(pb.ReadRunRequest(run=ref, follower=nursery.holder))).run
                self._note(call, stored)
                if stored.run.state == run_pb2.RUN_STATE_SUCCEEDED:
                    with contextlib.suppress(Unavailable):
                        return await nursery.reader.with_output(ref, stored, follower)
                elif stored.run.state in _FINAL:
                    return stored.run
                await wait_for(follower.woken, _POLL_SECONDS)
            return follower.ended

    def _note(self, call: Call, child: pb.StoredRun) -> None:
        if self._children.get(call) != child:
            self._children[call] = child
            self._review_soon()

    def _review_soon(self) -> None:
        self._changes += 1
        if not self._reviewing and self._release():
            self._reviewing = True
            self._scope.bridge.tasks.spawn(self._review())

    async def _review(self) -> None:
        """The graph gets a moment to start whatever comes next, and its own steps get to end."""
        scope = self._scope
        while scope.latch.stop is None and self._release():
            seen = self._changes
            await asyncio.sleep(_SETTLE_SECONDS)
            around = {outer for call in self._children for outer in call.enclosing()}
            if seen == self._changes and scope.part(Steps).under_way <= around and (release := self._release()):
                scope.latch.trip(Stop(release, PATIENCE))
        self._reviewing = False

    def _release(self) -> pb.Release | None:
        if not (children := list(self._children.values())):
            return None
        if all(child.run.state == run_pb2.RUN_STATE_PAUSED for child in children):
            return _paused_with(children)
        # No checkpoint comes until the children end, and they go on without their parent. A write would be cut off.
        if self._scope.latch.control.drain_reason and not any(map(_is_in_a_write, self._children)):
            return pb.Release(state=run_pb2.RUN_STATE_QUEUED)
        return None


def _is_in_a_write(call: Call) -> bool:
    return any(
        isinstance(one, ToolCall) and one.effect == "write" and not one.only_delegates for one in call.ancestors()
    )


def _paused_with(children: Sequence[pb.StoredRun]) -> pb.Release:
    shown = next((one for reason in _FIRST_SHOWN for one in children if one.run.reason == reason), children[0]).run
    outcome = pb.Outcome(
        error=shown.error if shown.HasField("error") else None,
        questions=[question for child in children for question in child.questions],
        unknown_call_ids=[id for child in children for id in child.run.unknown_call_ids],
        paused_child_ids=[child.run.id for child in children],
    )
    segments = {child.run.id: child.run.segment for child in children}
    return pb.Release(state=run_pb2.RUN_STATE_PAUSED, reason=shown.reason, outcome=outcome, awaited_segments=segments)
