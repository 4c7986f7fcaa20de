"""Follows a run's children, and lets go of the run when there is nothing for it to do but wait for a person."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from stepwell._concurrency.tasks import wait_for
from stepwell.errors import ChildLimitReached, LeaseLost, Unavailable
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as pb
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.context.stop_signal import LEASE_LOST, Stop
from stepwell_scheduler.policies.budgets.family import FamilyShare
from stepwell_scheduler.policies.journal.quarantine import Quarantine
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.policies.steps.policy import RunSteps
from stepwell_scheduler.runs.children.divergence import Diverged
from stepwell_scheduler.runs.followers import Follower
from stepwell_scheduler.runs.held_runs import HeldRuns
from stepwell_scheduler.storage.releases import handed_back

# Hints can be lost, so a parent also looks for itself.
_POLL_SECONDS = 5.0
_SETTLE_SECONDS = 0.2
_FINAL = (run_pb2.RUN_STATE_SUCCEEDED, run_pb2.RUN_STATE_FAILED, run_pb2.RUN_STATE_CANCELLED)
_FIRST_SHOWN = (run_pb2.RUN_REASON_APPROVAL, run_pb2.RUN_REASON_OUTCOME_UNKNOWN, run_pb2.RUN_REASON_INTERRUPT)


@dataclass(frozen=True, slots=True)
class ChildRunServices:
    """What a parent needs of its scheduler, and of the other schedulers."""

    held: HeldRuns
    require_agent: Callable[[str], Awaitable[None]]
    """Raises UnknownAgent unless some scheduler serves the agent."""
    version_for: Callable[[str, str], str]
    """Gives, for the agents of a parent and its child, the version that the child must start on, or ""."""
    with_output: Callable[[pb.RunRef, pb.StoredRun, Follower], Awaitable[run_pb2.Run]]
    """Gives a run that has ended, with its output."""


class ChildWaits:
    """Follows one run's children, and knows when all of them are paused. It lives on the service loop."""

    def __init__(self, run: RunContext, services: Services, children: ChildRunServices) -> None:
        self._run = run
        self._services = services
        self._scheduler = children
        self._held = children.held
        self._quarantine = services.shared(Quarantine)
        self._children: dict[Call, pb.StoredRun] = {}
        self._changes = 0
        self._reviewing = False
        run.stop.when_draining.add_done_callback(lambda _: self._review_soon())

    async def follow(self, call: Call, request: pb.StartChildRequest) -> run_pb2.Run:
        """Start the child, or find it, and return it once it has ended. The caller cancels this if the run stops."""
        with self._waiting(call):
            await self._prepare(request.run.agent)
            request.run.agent_version = self._scheduler.version_for(self._run.agent.name, request.run.agent)
            await self._start(call, request)
            while (run := await self._end_of(call, request.run.id)).state != run_pb2.RUN_STATE_SUCCEEDED:
                # The cause may be a stop of this run that it has not heard of, or one from before its retry.
                if (await self._start(call, request)).state in _FINAL:
                    break
        if self._run.stop.is_set:
            raise asyncio.CancelledError
        return run

    @contextlib.contextmanager
    def _waiting(self, call: Call) -> Iterator[None]:
        self._note(call, pb.StoredRun())
        self._held.note_waiting(self._run, True)
        self._quarantine.child_calls.add(call)
        self._run.events.activity(run_pb2.RUN_ACTIVITY_CHILD, +1)
        try:
            yield
        except LeaseLost:
            self._run.stop.set(LEASE_LOST)
        finally:
            del self._children[call]
            self._quarantine.child_calls.discard(call)
            self._review_soon()
            self._held.note_waiting(self._run, bool(self._children))
            self._run.events.activity(run_pb2.RUN_ACTIVITY_CHILD, -1)

    async def _prepare(self, agent: str) -> None:
        # An agent of this config is served somewhere, if not at this instant.
        if agent not in self._services.settings.agents:
            await self._scheduler.require_agent(agent)
        # The child's id rests on its task's, which a crash would change unless the checkpoint has landed.
        await self._run.checkpoints.flush()
        share = self._services.per_run(FamilyShare).of(self._run)
        share.in_family = True
        await share.exchange(new_steps=True)

    async def _start(self, call: Call, request: pb.StartChildRequest) -> run_pb2.Run:
        try:
            response = await self._services.peers.runs.StartChild(request)
        except ChildLimitReached as error:
            raise ChildLimitReached(f"{error}; raise agents.{self._run.agent.name}.max_children") from None
        if response.diverged:
            raise Diverged(response.task_children)
        if response.started:
            call.notice("child", f"started {request.run.agent} as run {request.run.id}")
        if response.stop and (execution := self._held.execution_of(self._run)):
            execution.obey(response.stop)
        return response.run

    async def _end_of(self, call: Call, run_id: str) -> run_pb2.Run:
        ref = pb.RunRef(tenant=self._run.tenant, run_id=run_id)
        with self._held.followers.follow(ref, events=False) as follower:
            while not (follower.ended and follower.ended.HasField("output_json")):
                follower.woken.clear()
                request = pb.ReadRunRequest(run=ref, follower=self._held.holder)
                stored = (await self._services.peers.runs.ReadRun(request)).run
                self._note(call, stored)
                if stored.run.state == run_pb2.RUN_STATE_SUCCEEDED:
                    with contextlib.suppress(Unavailable):
                        return await self._scheduler.with_output(ref, stored, follower)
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
            self._services.bridge.tasks.spawn(self._review())

    async def _review(self) -> None:
        """The graph gets a moment to start whatever comes next, and its own steps get to end."""
        while not self._run.stop.is_set and self._release():
            seen = self._changes
            await asyncio.sleep(_SETTLE_SECONDS)
            around = {outer for call in self._children for outer in call.enclosing()}
            under_way = self._services.per_run(RunSteps).of(self._run).under_way
            if seen == self._changes and under_way <= around and (release := self._release()):
                self._run.stop.set(Stop(release))
        self._reviewing = False

    def _release(self) -> pb.Release | None:
        if not (children := list(self._children.values())):
            return None
        if all(child.run.state == run_pb2.RUN_STATE_PAUSED for child in children):
            return _paused_with(children)
        # No checkpoint comes until the children end, and they go on without their parent. A write would be cut off.
        if self._run.stop.is_draining and not any(map(_is_in_a_write, self._children)):
            return handed_back()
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
