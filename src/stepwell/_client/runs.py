"""Following and steering one run."""

import contextlib
import math
import time
import uuid
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_json
from stepwell._client.results.runs import Event, EventKind, Run, RunState
from stepwell._client.results.tools import ToolCall
from stepwell._client.results.traces import Decision, Phase, Step, Trace
from stepwell._wire.ids import parse_run_id
from stepwell.errors import InvalidArgument, RunNotFound, Unavailable
from stepwell.v1 import run_pb2, scheduler_pb2, tool_pb2, trace_pb2

_NO_ANSWER: Any = object()
_UNDER_WAY = (run_pb2.RUN_STATE_QUEUED, run_pb2.RUN_STATE_RUNNING)
_SHORTEST_READ_SECONDS = 1.0
_OBSERVER_LAG_SECONDS = 3.0
_PAUSE_SECONDS = 0.05


class AsyncRunHandle:
    """Reads, follows and steers one run from async code. Get one from `AsyncClient.submit` or `AsyncClient.run`.

    It holds only the run's id, so it is cheap to make, and dropping it leaves the run alone.
    """

    def __init__(self, connection: Connection, id: str, session: str = "") -> None:
        self.id = parse_run_id(id)
        self._connection = connection
        self._session = session
        self._paused_segment = 0

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    @property
    def session(self) -> str:
        """The id of the run's session. A handle from `client.run(id)` knows it once it has read the run."""
        if not self._session:
            raise RuntimeError("this handle has not read its run yet; use `(await run.get()).session`")
        return self._session

    async def get(self) -> Run:
        """Return the run as it is now."""
        return self._see(await self._read())

    async def wait(self, timeout: float | None = None) -> Run:
        """Wait until the run is final or paused, and return it. A run that fails is returned too, so check its `state`.

        After `timeout` seconds this raises TimeoutError, and the run goes on.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        request = scheduler_pb2.WaitRunRequest(run_id=self.id)
        # A wait is silent, so it is a read that proves contact, and that rides out an outage.
        read_first = not self._connection.reached or deadline < time.monotonic() + _SHORTEST_READ_SECONDS
        while True:
            if read_first:
                run = await self._read(max(deadline, time.monotonic() + _SHORTEST_READ_SECONDS))
                if run.state not in _UNDER_WAY:
                    return self._see(run)
            try:
                return self._see((await self._connection.attempt(request, scheduler_pb2.WaitRunResponse, deadline)).run)
            except TimeoutError:
                raise TimeoutError(f"run {self.id} has not stopped after {timeout:g} s; it goes on") from None
            except Unavailable:
                read_first = True
                await self._connection.sleep(_PAUSE_SECONDS)

    async def events(self, after: int = 0) -> AsyncGenerator[Event, None]:
        """Yield the events that follow sequence `after`, each once, until the run is final or paused.

        The last is always the STATE in which the run stopped, even if `after` is that event's own sequence.
        """
        read_first, given_any = not self._connection.reached, False
        while True:
            if read_first:
                await self._read()
            request = scheduler_pb2.WatchRunRequest(run_id=self.id, after_sequence=after)
            with contextlib.suppress(Unavailable):
                async with contextlib.aclosing(
                    self._connection.stream(request, scheduler_pb2.WatchRunResponse)
                ) as sent:
                    async for reply in sent:
                        self._session = reply.run.session_id or self._session
                        for event in (decode(Event, message) for message in reply.events):
                            if given_any and event.sequence <= after and event.kind is not EventKind.GAP:
                                continue
                            # A gap is not an event of the run: the STATE that it points at is yet to be given.
                            after, given_any = event.sequence, event.kind is not EventKind.GAP
                            self._note_pause(event)
                            yield event
                        if reply.HasField("run"):
                            return
            read_first = True
            await self._connection.sleep(_PAUSE_SECONDS)

    async def resume(self, value: Any = _NO_ANSWER, *, answers: Mapping[str, Any] | None = None) -> Run:
        """Continue a paused run: with `value` for its one interrupt, with `answers` by interrupt id, or with neither.

        None, {} and False are answers. If this handle has seen a pause, the call applies to the last one that it saw.
        """
        if value is not _NO_ANSWER and answers is not None:
            raise InvalidArgument("give one value, or answers by interrupt id, but not both")
        request = scheduler_pb2.ResumeRunRequest(
            run_id=self.id,
            value_json=None if value is _NO_ANSWER else to_json("the answer", value),
            answers_json={id: to_json(f"the answer to {id}", answer) for id, answer in (answers or {}).items()},
            segment=self._paused_segment,
            request_id=str(uuid.uuid4()),
        )
        # The reply to a repeated request can show the next pause, which the caller has not yet looked at.
        return decode(Run, (await self._connection.call(request, scheduler_pb2.ResumeRunResponse)).run)

    async def cancel(self, *, rollback: bool = False) -> Run:
        """Ask for the run to end, and return at once. A running one ends soon after; `wait` tells when.

        With `rollback`, this returns once the run has ended, its session is as it was before it, and it is deleted.
        What its tools did stays done, and is not repeated unasked.
        """
        request = scheduler_pb2.CancelRunRequest(run_id=self.id, rollback=rollback)
        return self._see((await self._connection.call(request, scheduler_pb2.CancelRunResponse)).run)

    async def delete(self) -> None:
        """Delete a run that has ended or is queued, with its children and its trace. Its session keeps its state."""
        await self._connection.call(scheduler_pb2.DeleteRunRequest(run_id=self.id), scheduler_pb2.DeleteRunResponse)

    async def pause(self) -> Run:
        """Ask for the run to pause at its next checkpoint, and return at once. `wait` tells when it has paused."""
        request = scheduler_pb2.PauseRunRequest(run_id=self.id)
        return self._see((await self._connection.call(request, scheduler_pb2.PauseRunResponse)).run)

    async def retry(self) -> Run:
        """Continue a failed run from the step that failed, and return at once.

        This raises WrongRunState if the run has not failed, or if its session has moved on since.
        """
        request = scheduler_pb2.RetryRunRequest(run_id=self.id, request_id=str(uuid.uuid4()))
        return self._see((await self._connection.call(request, scheduler_pb2.RetryRunResponse)).run)

    async def trace(self) -> Trace:
        """Return the run's model calls and tool calls, and those of its children.

        This waits a few seconds for any on their way to the observer.
        """
        give_up = time.monotonic() + _OBSERVER_LAG_SECONDS
        request = trace_pb2.GetTraceRequest(run_id=self.id)
        steps: list[Step] = []
        decisions: list[Decision] = []
        while True:
            page = await self._connection.call(request, trace_pb2.GetTraceResponse)
            if not page.next_page_token and page.missing_steps and time.monotonic() < give_up:
                await self._connection.sleep(_PAUSE_SECONDS)
                continue
            steps += (decode(Step, step) for step in page.steps)
            decisions += (decode(Decision, decision) for decision in page.decisions)
            if not page.next_page_token:
                children = []
                for id in page.run.child_run_ids:
                    with contextlib.suppress(RunNotFound):
                        children.append(await AsyncRunHandle(self._connection, id).trace())
                phases = [decode(Phase, phase) for phase in page.phases]
                run = self._see(page.run)
                return Trace(run, steps, page.missing_steps, children, decisions, phases, page.expired_steps)
            request.page_token = page.next_page_token

    async def recording(self) -> bytes:
        """Return the bytes that `stepwell.testing.replay` needs to run other code on this run's replies and results."""
        request = scheduler_pb2.GetRecordingRequest(run_id=self.id)
        return (await self._connection.call(request, scheduler_pb2.GetRecordingResponse)).recording

    async def children(self) -> list[Run]:
        """Return the runs that this one has started, oldest first, but for any that have been deleted."""
        children = []
        for id in (await self._read()).child_run_ids:
            with contextlib.suppress(RunNotFound):
                children.append(await AsyncRunHandle(self._connection, id).get())
        return children

    async def calls(self) -> list[ToolCall]:
        """Return the run's journalled tool calls, oldest first, and then the open calls of the runs below it."""
        request = tool_pb2.ListToolCallsRequest(run_id=self.id)
        reply = await self._connection.call(request, tool_pb2.ListToolCallsResponse)
        return [decode(ToolCall, call) for call in reply.calls]

    async def settle(
        self,
        call_id: str,
        *,
        result: str | None = None,
        error: str | None = None,
        run_again: bool = False,
        user: str | None = None,
    ) -> ToolCall:
        """Say what became of a call whose outcome is unknown. The run continues once no such call is left.

        It took effect, and the model gets `result`; or it did not, and the model gets `error`, or it is `run_again`.
        `user` is recorded as the one who settled it, unless the credential names a user.
        """
        if (result is not None) + (error is not None) + run_again != 1:
            raise InvalidArgument("settle a call with exactly one verdict: a result, an error, or run again")
        verdict: dict[str, Any] = {"result": result, "error": error, "run_again": run_again or None}
        request = tool_pb2.SettleToolCallRequest(run_id=self.id, call_id=call_id, user_id=user or "", **verdict)
        if run_again:
            # The request may be sent twice, and its second copy must not settle the try that the first one starts.
            listed = await self._connection.call(
                tool_pb2.ListToolCallsRequest(run_id=self.id), tool_pb2.ListToolCallsResponse
            )
            for call in (one for one in listed.calls if one.id == call_id.strip().lower()):
                request.start_time.CopyFrom(call.start_time)
        return decode(ToolCall, (await self._connection.call(request, tool_pb2.SettleToolCallResponse)).call)

    async def approve(
        self, call_id: str, *, arguments: Mapping[str, Any] | None = None, comment: str = "", user: str | None = None
    ) -> ToolCall:
        """Let a call that awaits approval run. The run continues once none of its calls awaits approval.

        Args:
            call_id: The call's id, from `calls` or from the client's `approvals`.
            arguments: Arguments to use in place of the model's. They must fit the tool's schema.
            comment: A note that is recorded with the decision.
            user: Who decides, unless the credential names a user.
        """
        edited = None if arguments is None else to_json("the arguments", arguments)
        return await self._decide(call_id, user, approve=True, arguments_json=edited, comment=comment)

    async def reject(self, call_id: str, *, comment: str = "", user: str | None = None) -> ToolCall:
        """Refuse a call that awaits approval. The model is told so, with the `comment`, and the run continues."""
        return await self._decide(call_id, user, comment=comment)

    async def tool_result(self, call_id: str) -> str:
        """Return the whole of a tool's result that was so long that the model got only an excerpt."""
        request = tool_pb2.GetToolResultRequest(run_id=self.id, call_id=call_id)
        return (await self._connection.call(request, tool_pb2.GetToolResultResponse)).text

    async def _decide(self, call_id: str, user: str | None, **decision: Any) -> ToolCall:
        request = tool_pb2.DecideApprovalRequest(run_id=self.id, call_id=call_id, user_id=user or "", **decision)
        return decode(ToolCall, (await self._connection.call(request, tool_pb2.DecideApprovalResponse)).call)

    async def _read(self, deadline: float = math.inf) -> run_pb2.Run:
        request = scheduler_pb2.GetRunRequest(run_id=self.id)
        return (await self._connection.call(request, scheduler_pb2.GetRunResponse, deadline)).run

    def _see(self, message: run_pb2.Run) -> Run:
        """Decode a run, and remember its session, its latest pause and its own id, where a segment's was given."""
        run = decode(Run, message)
        self.id, self._session = run.id, run.session
        self._note_pause(run)
        return run

    def _note_pause(self, seen: Run | Event) -> None:
        if seen.state is RunState.PAUSED:
            self._paused_segment = max(self._paused_segment, seen.segment)
