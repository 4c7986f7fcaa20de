"""A message that its user sends, watches and answers with `langgraph_sdk`, as a chat's front end does."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence

import httpx
from langgraph_sdk.client import LangGraphClient

from chaos.history import Record
from chaos.plans import answer_to
from chaos.turns import TurnDriver, summarise_message
from stepwell import RunReason, RunState

_MODES = ["messages-tuple", "values"]
_PAUSE_SECONDS = 0.2
_LATE_SECONDS = 20
"""After an error, a request can take effect within this time, which outlasts a stall and a service's own retries."""


class HttpTurnDriver(TurnDriver):
    """The run is also watched and audited by gRPC, so every other promise is checked for it too."""

    async def repeat(self) -> None:
        """A request of this API cannot be repeated."""

    async def follow(self, earlier: Sequence[asyncio.Task[None]]) -> None:
        following = asyncio.create_task(super().follow(earlier))
        async with self.patiently("watching by HTTP", [following]):
            await self._watch_segments(following)
        await following

    @property
    def _http(self) -> LangGraphClient:
        return self._chance.choice(self._cluster.http_clients[self._plan.tenant])

    async def _send(self) -> str:
        plan = self._plan
        request = {
            "input": {"messages": [{"role": "user", "content": plan.text}]},
            "config": {"configurable": {"user_id": plan.session_id}},
            "metadata": {"turn": plan.turn},
            "if_not_exists": "create",
        }
        while True:
            async with _riding_out_faults():
                # So that a scheduler that is plainly away costs no wait for a request that it never got.
                await (http := self._http).assistants.get("clerk")
                async with _riding_out_faults():
                    return await self._create(http, **request)
                end = time.monotonic() + _LATE_SECONDS
                while True:
                    is_last, runs = time.monotonic() > end, await self._list_runs()
                    if found := [run["run_id"] for run in runs if run["metadata"].get("turn") == plan.turn]:
                        return found[0]
                    if is_last:
                        break
                    await asyncio.sleep(5 * _PAUSE_SECONDS)

    async def _create(self, http: LangGraphClient, **request: object) -> str:
        options = {"stream_mode": _MODES, "stream_subgraphs": True, "durability": self._plan.durability}
        return (await http.runs.create(self._plan.session_id, "clerk", **request, **options))["run_id"]

    async def _list_runs(self) -> list[Record]:
        """Give the thread's runs, oldest first. Each is one segment of a run of Stepwell's."""
        while True:
            async with _riding_out_faults():
                async with _unless_refused(404):
                    return (await self._http.runs.list(self._plan.session_id, limit=1000))[::-1]
                return []

    async def _attend(self) -> None:
        """Answer questions and approvals by their interrupts' ids, with which a repeat can do no harm."""
        run = await self._handle().get()
        if run.state is not RunState.PAUSED or run.reason not in (RunReason.INTERRUPT, RunReason.APPROVAL):
            await super()._attend()
            return
        async with _riding_out_faults(), _unless_refused(409):
            state = await self._http.threads.get_state(self._plan.session_id)
            if answers := {one["id"]: answer for one in state["interrupts"] if (answer := self._answer(one["value"]))}:
                await self._create(self._http, command={"resume": answers})
                self._record("resumed", reason=run.reason)

    def _answer(self, question: str | Record) -> str | Record | None:
        if isinstance(question, str):
            return answer_to(question)
        for call in (calls := question.get("action_requests", ())):
            self._record("approved", order=call["args"]["order"])
        return {"decisions": [{"type": "approve"}] * len(calls)} if calls else None

    async def _watch_segments(self, following: asyncio.Task[None]) -> None:
        segments, cuts = [], 0
        while not self.gave_up:
            while not following.done() and (self._events[-1].segment if self._events else 1) <= len(segments):
                await asyncio.wait([following], timeout=_PAUSE_SECONDS / 4)
            is_over = following.done()
            ids = [run["run_id"] for run in await self._list_runs()]
            if self._id not in ids:
                self._record("searched", query="its thread's runs by HTTP", expected=[self._id], found=[])
                return
            if not (unseen := ids[ids.index(self._id) + len(segments) :]) and is_over:
                await self._audit_segments(segments, cuts)
                return
            for id in unseen:
                parts, connections = await self._join(id, hang_ups=0.05)
                segments.append({"run": id, "parts": parts})
                cuts += connections - 1

    async def _audit_segments(self, segments: list[Record], cuts: int) -> None:
        for segment in segments:
            segment["stored"], _ = await self._join(segment["run"], hang_ups=0)
        while True:
            async with _riding_out_faults():
                values = (await self._http.threads.get_state(self._plan.session_id))["values"]
                messages = [summarise_message(message) for message in (values or {}).get("messages", [])]
                self._record("streamed", segments=segments, cuts=cuts, messages=messages)
                return

    async def _join(self, id: str, hang_ups: float) -> tuple[list[Record], int]:
        """Read a segment's stream to its end, on any scheduler, and give its parts and how many connections it took."""
        parts, connections, cursor = [], 0, None
        while True:
            connections += 1
            async with _riding_out_faults():
                stream = self._http.runs.join_stream(
                    self._plan.session_id, id, stream_mode=_MODES, last_event_id=cursor
                )
                async with contextlib.aclosing(stream):
                    async for part in stream:
                        parts.append(_part(part.event, part.id, part.data))
                        cursor = part.id or cursor
                        if part.event in ("end", "error"):
                            return parts, connections
                        if self._chance.random() < hang_ups:
                            break


@contextlib.asynccontextmanager
async def _riding_out_faults() -> AsyncIterator[None]:
    """Swallow what a fault may cause, after a pause. Any other error is Stepwell's."""
    try:
        yield
    except (httpx.TransportError, httpx.HTTPStatusError) as error:
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code != 503:
            raise
        await asyncio.sleep(_PAUSE_SECONDS)


@contextlib.asynccontextmanager
async def _unless_refused(status: int) -> AsyncIterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as error:
        if error.response.status_code != status:
            raise


def _part(event: str, id: str | None, data: object) -> Record:
    part = {"event": event, "id": id}
    if event.partition("|")[0] == "messages":
        part |= {"type": data[0]["type"], "message": data[0]["id"], "text": data[0].get("content", "")}
    return part
