"""One message of a user's: its submission, the following of its run, and the audit afterwards."""

import asyncio
import contextlib
import dataclasses
import functools
import hashlib
import random
from collections.abc import AsyncIterator, Sequence

import httpx

from chaos.allowances import Allowance
from chaos.cluster import Cluster
from chaos.history import History, Record
from chaos.plans import TENANTS, Plan, answer_to, result_of
from chaos.sessions import SessionUser
from stepwell import AsyncRunHandle, Event, Run, RunReason, RunState, Step, StepwellError, ToolCallState
from stepwell._concurrency.backoff import backoffs
from stepwell.errors import CallNotOpen, RunNotFound, WrongRunState

FINAL = (RunState.SUCCEEDED, RunState.FAILED, RunState.CANCELLED)
_PATIENCE_SECONDS = 120
"""How long a run may take once it is first in its session's line."""
_POLL_SECONDS = 0.1
_STEER_SECONDS = 0.5
"""The longest pause before a steer. Many runs end within it, so steers also race with those ends."""


class TurnDriver:
    def __init__(
        self,
        plan: Plan,
        chance: random.Random,
        cluster: Cluster,
        history: History,
        allowance: Allowance,
        user: SessionUser,
    ) -> None:
        self.gave_up = False
        self._has_joined = False
        """It is a steer that another run has taken, so it has no run of its own."""
        self._allowance = allowance
        self._user = user
        self._plan = plan
        self._chance = chance
        self._cluster = cluster
        self._record = functools.partial(history.add, session=plan.session, turn=plan.turn)
        self._id = ""
        self._events: list[Event] = []
        self._connections = 0

    async def submit(self, previous: "TurnDriver | None") -> bool:
        plan = self._plan
        async with self.patiently("submitting"):
            if not plan.turn:
                await self._allowance.open()
            await self._user.idle(plan.meets, plan.first)
            if plan.first == "repeat":
                await previous.repeat()
            elif plan.first == "search":
                await previous.search()
                await self._user.search()
                await self._user.mark()
            elif plan.steers:
                await asyncio.sleep(self._chance.uniform(0, _STEER_SECONDS))
            self._id = await self._send()
            self._record("steered" if plan.steers else "accepted", plan=plan.text, run=self._id)
            if not plan.turn:
                self._allowance.record_opening()
        return not self.gave_up

    async def repeat(self) -> None:
        self._record("repeated", run=await self._send())

    async def search(self) -> None:
        if not self._has_joined:
            await self._user.search_for_run(self._id, self._events[-1].state)

    async def follow(self, earlier: Sequence[asyncio.Task[None]]) -> None:
        async with self.patiently("following", earlier):
            if self._plan.steers and await self._joins(earlier):
                return
            run = await self._see_through()
            if self._plan.retried and run.reason is RunReason.ERROR:
                await self._user.idle(self._plan.retried, "retry")
                self._record("retried")
                await self._handle().retry()
                run = await self._see_through()
            error = run.error and f"{run.error.type}: {run.error.message}"
            messages = [summarise_message(message) for message in (run.output or {}).get("messages", [])]
            moves = [(one.from_version, one.to_version, one.change_time.timestamp()) for one in run.version_changes]
            versions = {"version": run.agent_version, "version_changes": moves}
            self._record("ended", state=run.state, reason=run.reason, error=error, messages=messages, **versions)
            if self._plan.searched:
                await self.search()
        self._record("watched", events=[_event(event) for event in self._events], connections=self._connections)
        # The driver lasts to the trial's end.
        del self._events[:-1]

    async def audit(self, *, last: bool) -> None:
        if self._has_joined:
            return
        async with self.patiently("auditing"):
            events = [_event(event) async for event in self._handle().events()]
            # Each read waits some seconds for the observer.
            for _ in range(5):
                if not (trace := await self._handle().trace()).missing_steps:
                    break
            steps = [_step(step) for step in trace.steps]
            self._record(
                "audited", state=trace.run.state, events=events, steps=steps, missing_steps=trace.missing_steps
            )
            for tenant in set(TENANTS) - {self._plan.tenant}:
                with contextlib.suppress(RunNotFound):
                    await self._cluster.clients[tenant].run(self._id).get()
                    self._record("exposed", tenant=tenant)
            if last:
                await self._allowance.audit()

    async def _send(self) -> str:
        plan, input = self._plan, {"messages": [{"role": "user", "content": self._plan.text}]}
        names = {"session": plan.session_id, "user": plan.session_id, "request_id": plan.request_id}
        options = {
            "timeout": plan.timeout,
            "durability": plan.durability,
            "if_busy": "steer" if plan.steers else "enqueue",
        }
        return (await self._user.client.submit("clerk", input, **names, **options, stream=True)).id

    async def _joins(self, earlier: Sequence[asyncio.Task[None]]) -> bool:
        """Once the earlier runs have ended, a repeat of a steer tells whether one of them took it."""
        await asyncio.wait(earlier)
        self._id = await self._send()
        self._has_joined = self._id != self._plan.own_run_id
        self._record("joined" if self._has_joined else "accepted", plan=self._plan.text, run=self._id)
        return self._has_joined

    async def _see_through(self) -> Run:
        while (await self._watch()).state not in FINAL:
            await self._attend()
        return await self._handle().wait()

    def _handle(self) -> AsyncRunHandle:
        return self._cluster.clients[self._plan.tenant].run(self._id)

    @contextlib.asynccontextmanager
    async def patiently(self, doing: str, after: Sequence[asyncio.Task[None]] = ()) -> AsyncIterator[None]:
        async def start_clock() -> None:
            if after:
                await asyncio.wait(after)
            limit.reschedule(asyncio.get_running_loop().time() + _PATIENCE_SECONDS)

        try:
            async with asyncio.timeout(None) as limit:
                clock = asyncio.create_task(start_clock())
                try:
                    yield
                finally:
                    clock.cancel()
        except (StepwellError, TimeoutError, httpx.HTTPError) as error:
            self.gave_up = True
            self._record("gave_up", error=f"{doing}: {error!r}")

    async def _watch(self) -> Event:
        """Returns the event with which the run stops. Besides what faults do to it, the watcher hangs up by chance."""
        while True:
            self._connections += 1
            cursor = self._events[-1].sequence if self._events else 0
            async with contextlib.aclosing(self._handle().events(after=cursor)) as events:
                first = True
                async for event in events:
                    # A watcher that is up to date with a stopped run is told its last event again.
                    if not (first and self._events[-1:] == [event] and event.state in (*FINAL, RunState.PAUSED)):
                        self._events.append(event)
                        await self._meddle()
                    first = False
                    if self._chance.random() < 0.05:
                        break
                else:
                    return self._events[-1]

    async def _meddle(self) -> None:
        if len(self._events) == self._plan.cancel_after:
            await self._handle().cancel()
        if len(self._events) == self._plan.pause_after:
            with contextlib.suppress(WrongRunState):
                await self._handle().pause()

    async def _attend(self) -> None:
        """Do what a paused run waits for. Its deadline, a cancel or a tool's late report may get there first."""
        handle = self._handle()
        run, pauses = await handle.get(), backoffs(first=_POLL_SECONDS, longest=1.0)
        if run.state is RunState.PAUSED and run.reason in (RunReason.OUTCOME_UNKNOWN, RunReason.APPROVAL):
            await (self._approve(handle) if run.reason is RunReason.APPROVAL else self._settle(handle, run))
            # The run wakes a moment after the last verdict, and no call waits for a paused run to do that.
            while ((now := await handle.get()).state, now.segment) == (run.state, run.segment):  # noqa: ASYNC110
                await asyncio.sleep(next(pauses))
        elif run.state is RunState.PAUSED and run.reason is RunReason.BUDGET:
            while ((now := await handle.get()).state, now.segment) == (run.state, run.segment):
                await self._allowance.make_room()
                await asyncio.sleep(next(pauses))
        elif run.state is RunState.PAUSED:
            with contextlib.suppress(WrongRunState):
                await handle.resume(answers={one.id: answer_to(one.value) for one in run.interrupts} or None)

    async def _approve(self, handle: AsyncRunHandle) -> None:
        for call in await handle.calls():
            if call.state is ToolCallState.AWAITING_APPROVAL:
                self._record("approved", order=call.arguments["order"])
                with contextlib.suppress(CallNotOpen):
                    await handle.approve(call.id)

    async def _settle(self, handle: AsyncRunHandle, run: Run) -> None:
        calls = {call.id: call for call in await handle.calls()}
        # A child's call is listed only while it is open.
        for call in filter(None, map(calls.get, run.unknown_call_ids)):
            order = call.arguments["order"]
            entries = self._cluster.ledger.read(self._plan.session)
            if any((entry["order"], entry["event"]) == (order, "applied") for entry in entries):
                verdict = {"result": result_of(call.tool, order)}
            else:
                verdict = self._chance.choice([{"run_again": True}, {"error": f"{order} was given up"}])
            self._record("settled", order=order, verdict=next(iter(verdict)))
            with contextlib.suppress(CallNotOpen):
                await handle.settle(call.id, **verdict)


def _event(event: Event) -> Record:
    record = {field.name: value for field in dataclasses.fields(event) if (value := getattr(event, field.name))}
    if event.kind == "UPDATE":
        # The checker only compares these, and they would be most of a history.
        record["data"] = hashlib.sha1(repr(event.data).encode()).hexdigest()[:12]
    return record


def summarise_message(message: Record) -> Record:
    calls = {call["id"]: call["args"]["order"] for call in message.get("tool_calls", [])}
    return {"role": message["type"], "text": message["content"], "calls": calls, "answers": message.get("tool_call_id")}


def _step(step: Step) -> Record:
    start = (step.start_time + step.wait).timestamp()
    subject = step.input["order"] if step.kind == "TOOL" else (step.output or {}).get("content")
    end = start + step.duration.total_seconds()
    return {"id": step.id, "subject": subject, "start": start, "end": end, "tokens": step.usage.total_tokens}
