"""The checkpointer of one run."""

import contextlib
import threading
import time
from asyncio import CancelledError
from collections.abc import Iterable, Sequence, Set
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointTuple
from langgraph.errors import NodeTimeoutError

from stepwell._wire.segment_ids import stem_of
from stepwell.errors import InputTooLarge
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint, StoredWrite
from stepwell.v1.run_pb2 import RUN_REASON_ERROR
from stepwell.v1.run_state_pb2 import Question
from stepwell.v1.scheduler_pb2 import DURABILITY_EXIT
from stepwell_scheduler import plain
from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.call import running_calls
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.concurrency.blocking import wait
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.context.stop_signal import Stop, Stopped
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.questions import as_question
from stepwell_scheduler.engine.run_config import SEGMENT_KEY, shown_run_id
from stepwell_scheduler.engine.saver import RESTART_KEY, RunCheckpointer, Saver
from stepwell_scheduler.policies.journal import approvals
from stepwell_scheduler.policies.journal.run_journal import RunJournal
from stepwell_scheduler.runs.open_calls import OpenCalls
from stepwell_scheduler.runs.steering.inbox import RunInbox
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.committer import GATHER_SECONDS
from stepwell_scheduler.storage.durability import BASE_KEY, base_of
from stepwell_scheduler.storage.forgotten import sign_forgotten
from stepwell_scheduler.storage.records import (
    CONTROL_CHANNELS,
    ERROR,
    INTERRUPT,
    OUTPUT,
    RESUME,
    ROOT,
    inherited_from,
    outlives_its_task,
)
from stepwell_scheduler.storage.releases import failure, handed_back

_SLOW_SECONDS = 0.015
_ALWAYS_SLOW_SECONDS = 0.5
_BUSY_CPU_SECONDS = 0.025


class RunSaver(Saver, RunCheckpointer):
    """Stores a run's checkpoints, and decides when its graph must wait for them.

    Every thread id means the run's own session, so a graph can reach no other.
    """

    def __init__(
        self,
        run: RunContext,
        session_attributes: attributes.SessionAttributes,
        open_calls: OpenCalls,
        journal: RunJournal,
        inbox: RunInbox,
    ) -> None:
        super().__init__()
        self.questions: dict[str, Question] = {}
        """Each interrupt that has been raised, by its id."""
        self.triggers: Set[str] = frozenset()
        """The root graph's channels that start a node."""
        self.advanced = False
        """Whether the root graph has reached a new checkpoint under this claim."""
        self.commanded = False
        """The next writes are those of a command's `update` and `goto`, which must never be sent twice."""
        self.forgotten: list[StoredWrite] | None = None
        """After undoing other runs: the list of their writes, for the next root checkpoint, which ends the clean-up."""
        self._checkpoints = run.checkpoints
        self._committer = run.checkpoints.committer
        self._events = run.events
        self._stop = run.stop
        self._open_calls = open_calls
        self._inbox = inbox
        self._journal = journal
        self._attributes = session_attributes
        self._mode = run.commit_mode
        self._shows_only_stops = run.claim.spec.durability == DURABILITY_EXIT
        self._segment = {
            "run_id": shown_run_id(run.claim.run.run, run.claim.spec),
            SEGMENT_KEY: run.claim.run.run.segment,
        }
        self._namespace = ROOT
        self._clocks = time.monotonic(), 0, 0.0

    async def checkpoints_of(self, thread_id: str) -> CheckpointReader:
        return self._checkpoints

    async def aput(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any, new_versions: ChannelVersions
    ) -> RunnableConfig:
        where = config["configurable"]
        if self._shows_only_stops and where.get("checkpoint_ns", ROOT) == ROOT:
            parent = self._headers[ROOT][1].metadata if ROOT in self._headers else {}
            metadata = metadata | {BASE_KEY: base_of(self._segment, where.get("checkpoint_id") or "", parent)}
        return await super().aput(config, checkpoint, metadata, new_versions)

    async def save(self, session_id: str, part: StoredCheckpoint, source: str | None) -> None:
        checkpoints = self._checkpoints
        # What a stopped graph goes on to write may rest on an exception that it swallowed.
        if self._stop.is_sealed:
            return
        if source is None:
            finished = {one.task_id for one in part.writes if one.channel not in CONTROL_CHANNELS}
            self._stop.finished_tasks.update(finished)
            applied_command, self.commanded = self.commanded, False
            checkpoints.stage(part, applied_command=applied_command)
            self._drop_replies(finished)
            # Waiting here for the superstep's commit would deadlock a DeltaChannel, whose `put` waits for this.
            if any(write.index < 0 for write in part.writes):
                self._committer.flush()
            elif self._mode != "buffered":
                self._committer.flush_within(GATHER_SECONDS)
            return
        part.run_id = self._committer.lease.run_id
        if part.namespace == ROOT:
            self.advanced = True
            part.attributes = attributes.encode(checkpoints, self._attributes.stored)
            part.writes.extend(inherited_from(checkpoints.cache.records.get((ROOT, part.parent_id))))
            part.writes.extend(self.forgotten or ())
            sign_forgotten(part, self._committer.lease.run_id)
        written, taken = self._inbox.hand_in() if part.namespace == ROOT else ([], [])
        checkpoints.stage(part, written_steers=[one.id for one in written], taken_steers=[one.id for one in taken])
        for steer in written:
            self._inbox.announce(steer)
        # An entrypoint can start before its input is stored.
        if part.namespace == ROOT and source != "input":
            self._drop_replies(None)
        elif part.namespace != ROOT:
            for call in running_calls():
                call.has_inner_work = True
        if part.namespace == ROOT and self.forgotten is not None:
            self.forgotten = None
            checkpoints.mark_cleaned_up()
        await self._commit_checkpoint(part.namespace, source)
        await self._inbox.screen()
        if self._stop.is_draining and part.namespace != ROOT and source != "input":
            await self._stop_subgraph()

    async def _commit_checkpoint(self, namespace: str, source: str) -> None:
        """See that the checkpoint which has just been staged gets stored, and wait for that if the graph must."""
        committer, (seconds, cpu_seconds) = self._committer, self._time_superstep()
        crossed, self._namespace = namespace != self._namespace, namespace
        if self._mode == "buffered":
            if crossed:
                await self._await_commit()
        elif source == "input" or (namespace == ROOT and self._is_last()):
            # No node runs before the first superstep's checkpoint, or the run's release, which this can ride with.
            committer.flush_within(GATHER_SECONDS)
        elif self._mode == "superstep" or not committer.run_ahead():
            await self._await_commit()
        else:
            committer.flush_within(GATHER_SECONDS)
            # After a slow superstep there is work worth storing at once, and there may be news, such as a new budget.
            if await self._was_slow(seconds, cpu_seconds):
                committer.caught_up = committer.flush()

    async def _was_slow(self, seconds: float, cpu_seconds: float) -> bool:
        """Say whether a superstep took long for a reason of its own, and not for want of the graph loop."""
        has_waited, bridge = seconds > _SLOW_SECONDS + 2 * cpu_seconds, self._checkpoints.bridge
        if cpu_seconds < _BUSY_CPU_SECONDS:
            return has_waited
        if not has_waited:
            self._committer.note_busy_loop()
        elif not bridge.is_busy:
            # A loop that is short of CPU looks as if it waited. This finds out whether it runs out of work.
            await bridge.wait_for_batch()
        return seconds > _ALWAYS_SLOW_SECONDS or (has_waited and not bridge.is_busy)

    def _time_superstep(self) -> tuple[float, float]:
        """Give the time since the last checkpoint, and this thread's CPU time since then, or 0 if that is not known."""
        then, self._clocks = self._clocks, (time.monotonic(), threading.get_ident(), time.thread_time())
        now = self._clocks
        return now[0] - then[0], now[2] - then[2] if now[1] == then[1] else 0

    async def _await_commit(self) -> None:
        await self._checkpoints.bridge.wait_for_batch()
        try:
            await wait(self._committer.flush())
        except Exception as error:
            # A tool around this graph would take an ordinary error for its own outcome, and record it.
            raise Stopped("the run can no longer commit") from error

    def encode(
        self, checkpoints: CheckpointReader, values: Iterable[Any], beside: Iterable[bytes] = ()
    ) -> Sequence[bytes]:
        try:
            return super().encode(checkpoints, values, beside)
        except InputTooLarge as error:
            # LangGraph would hear of a write's failure only at the graph's end.
            self._refuse(Stop(failure(RUN_REASON_ERROR, plain.to_error(error, with_traceback=False))))
            raise

    def keep_output(self, output: Any) -> None:
        # What no checkpoint could hold is then left to the reader's graph.
        with contextlib.suppress(TypeError, InputTooLarge):
            self._checkpoints.annotate(OUTPUT, output)

    def _drop_replies(self, task_ids: Set[str] | None) -> None:
        """Forget what only a task that starts again could use."""
        self._journal.reports.drop_reads(task_ids)
        if unasked := self._checkpoints.replies.finish(task_ids):
            self._events.reset((), unasked)

    def _refuse(self, stop: Stop) -> None:
        """End the run with nothing more stored, so that a retry starts the task again."""
        self._stop.set(stop)
        self._stop.seal()

    def _is_last(self) -> bool:
        """Say whether the root graph's newest checkpoint triggers no node."""
        updated = self._headers[ROOT][1].checkpoint.get("updated_channels")
        return updated is not None and compat.TASKS_CHANNEL not in updated and self.triggers.isdisjoint(updated)

    async def _stop_subgraph(self) -> None:
        """Hand the run back at this checkpoint, unless that would cut a journalled call off."""
        if not any(
            isinstance(one, ToolCall) and one.step.call_id and not one.only_delegates for one in running_calls()
        ):
            self._stop.set(Stop(handed_back()))
            await wait(self._stop.when_cancelled)
            # The root's cancellation takes some turns of the loop to get here, and never reaches a thread.
            raise Stopped("the run has been handed back")

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        namespace = config["configurable"].get("checkpoint_ns", ROOT)
        if config["configurable"].get(RESTART_KEY) == namespace:
            self._events.reset_subgraph(namespace.split("|"))
            return None
        if found := await super().aget_tuple(config):
            tries.note_effects(config["configurable"])
        # A subgraph with a memory of its own can still hold a call that an earlier run left open.
        if (
            found
            and namespace != ROOT
            and outlives_its_task(namespace)
            and not config["configurable"].get("checkpoint_id")
        ):
            is_own = stem_of(str(found.metadata.get("run_id") or "")) == stem_of(self._committer.lease.run_id)
            record = await self._checkpoints.get(namespace, found.checkpoint["id"])
            if not is_own and await self._open_calls.close_in_place(
                found.checkpoint["channel_values"], record.run_id if record else ""
            ):
                self._headers.pop(namespace, None)
        return found

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        has_finished = task_id != compat.NULL_TASK_ID and any(channel not in CONTROL_CHANNELS for channel, _ in writes)
        if has_finished and (stop := approvals.passed_over(self._journal.approved, task_id)):
            self._refuse(stop)
        # A node that was cancelled or timed out can still be running on its thread.
        if not self._stop.is_sealed and any(
            channel == INTERRUPT or (channel == ERROR and not isinstance(value, CancelledError | NodeTimeoutError))
            for channel, value in writes
        ):
            self._stop.halted_tasks.add(task_id)
        if writes and writes[0][0] == INTERRUPT:
            self._checkpoints.replies.interrupt(task_id)
            where, last = config["configurable"], dict(writes)
            # The task that asked writes first; the tasks around it repeat the interrupt as it passes through them.
            for interrupt in last[INTERRUPT]:
                answered = len(last.get(RESUME, ()))
                question = as_question(interrupt, where["checkpoint_ns"], where["checkpoint_id"], task_id, answered)
                self.questions.setdefault(interrupt.id, question)
        await super().aput_writes(config, writes, task_id, task_path)
