"""Lists, decides, voids and expires the calls that wait for a person."""

import asyncio
import heapq
import itertools
import json
import re
from typing import TYPE_CHECKING, Any

from stepwell._concurrency.activity import soonest_ms
from stepwell._redis.database import escape
from stepwell._tools import advice
from stepwell._tools.arguments import schema_of
from stepwell._wire import user_json
from stepwell._wire.ids import PARTITIONS, check_id, digest, partition_of_run
from stepwell._wire.names import name_of
from stepwell._wire.paging import MAX_PAGE_SIZE, bad_page_token, page_size
from stepwell.errors import CallNotFound, CallNotOpen, InvalidArgument, RunNotFound
from stepwell.v1 import run_pb2
from stepwell.v1 import tool_pb2 as pb
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell_toolgateway.journal import read_entry
from stepwell_toolgateway.keys import Key
from stepwell_toolgateway.outbox import Outbox
from stepwell_toolgateway.router import JournalRouter

if TYPE_CHECKING:
    from stepwell.v1.run_state_pb2_grpc import RunStateServiceAsyncStub

EXPIRY_SECONDS = 1.0
_INDEX_ENTRY = re.compile("[0-9]{17}:[0-9a-f-]{36}:.{1,256}")
"""Matches an entry of the index of pending approvals: when a call asked, its run, and its id."""
_MAX_COMMENT_BYTES = 16 * 2**10
_ALIVE = (run_pb2.RUN_STATE_QUEUED, run_pb2.RUN_STATE_RUNNING, run_pb2.RUN_STATE_PAUSED)
_EVERYWHERE = dict.fromkeys(range(PARTITIONS), 0)


class Approvals:
    """Keeps the tool calls that await approval, and has a run woken once its calls are decided."""

    def __init__(self, router: JournalRouter, outbox: Outbox, runs: "RunStateServiceAsyncStub") -> None:
        self._router = router
        self._database = router.database
        self._outbox = outbox
        self._runs = runs

    async def pending(self, tenant: str, user: str, request: pb.ListApprovalsRequest) -> pb.ListApprovalsResponse:
        """Return a page of one user's pending approvals or, with no user, of the whole tenant's."""
        size, after = page_size(request.page_size), request.page_token
        if after and not _INDEX_ENTRY.fullmatch(after):
            raise bad_page_token(after)
        if user:
            # A page's token names a call, so it too must be the user's.
            index_entries = await self._index_entries_of(tenant, user, after, size + 1)
        else:
            index_entries = await self._index_entries(tenant, after, size + 1)
        calls = await asyncio.gather(*(self._listed(tenant, index_entry) for index_entry in index_entries[:size]))
        return pb.ListApprovalsResponse(
            calls=[call for call in calls if call],
            next_page_token=index_entries[size - 1] if index_entries[size:] else "",
        )

    async def decide(self, run: RunRef, call_id: str, request: pb.DecideApprovalRequest, by: str) -> pb.ToolCall:
        _, call, schema = await self._void_if_ended(run, call_id)
        state = pb.APPROVAL_STATE_APPROVED if request.approve else pb.APPROVAL_STATE_REJECTED
        comment = user_json.check_size("the comment", request.comment, _MAX_COMMENT_BYTES)
        record = pb.Approval(state=state, decided_by=check_id("the user", by), comment=comment)
        if request.HasField("arguments_json"):
            if not request.approve:
                raise InvalidArgument("a rejected call does not run, so it takes no arguments")
            edit = _checked_edit(call.tool, request.arguments_json, schema)
            # Front ends send the arguments back whether or not the person has touched them.
            if _canonical(call.arguments_json) not in (_canonical(edit), _canonical(request.arguments_json)):
                record.edited_arguments_json = edit
        reason = f"Not run: a person rejected this call{f': {comment}' if comment else '.'} {advice.DO_NOT_REPEAT}"
        decision = _decision(record, None if request.approve else reason, request.arguments_json)
        taken, call, _ = await self._script(run, call_id, decision=decision)
        if not taken:
            word = name_of(pb.ApprovalState.DESCRIPTOR, call.approval.state).lower()
            was = f"is {word} already" if call.approval.state else "does not await approval"
            raise CallNotOpen(f"the call {call_id} of {call.tool!r} {was}")
        return call

    async def expire(self) -> float:
        """Refuse the calls whose time is up, and give the seconds until the next one's is."""
        decision = _decision(
            pb.Approval(state=pb.APPROVAL_STATE_EXPIRED), "Not run: nobody approved this call in time."
        )
        waits = await self._database.script_across("expire_approvals", _EVERYWHERE, decision=decision, quiet=True)
        await asyncio.gather(*(self._outbox.deliver_now(partition) for partition, wait in waits.items() if wait == 0))
        return soonest_ms(waits.values()) / 1000

    async def _index_entries(self, tenant: str, after: str, count: int) -> list[str]:
        found = await self._database.script_across(
            "list_approvals", _EVERYWHERE, tenant=escape(tenant), after=after, count=count
        )
        return [index_entry.decode() for index_entry in heapq.merge(*(some or () for some in found.values()))][:count]

    async def _index_entries_of(self, tenant: str, user: str, after: str, count: int) -> list[str]:
        async def is_users(index_entry: str) -> bool:
            _, run_id, call_id = index_entry.split(":", 2)
            try:
                return (await self._script(RunRef(tenant=tenant, run_id=run_id), call_id))[1].approval.user_id == user
            except CallNotFound:
                return False

        found: list[str] = []
        while len(found) < count and (some := await self._index_entries(tenant, after, MAX_PAGE_SIZE)):
            found += itertools.compress(some, await asyncio.gather(*map(is_users, some)))
            after = some[-1]
        return found

    async def _listed(self, tenant: str, index_entry: str) -> pb.ToolCall | None:
        _, run_id, call_id = index_entry.split(":", 2)
        try:
            _, call, _ = await self._void_if_ended(RunRef(tenant=tenant, run_id=run_id), call_id)
        except CallNotFound:
            # A call from outside a run expires, and leaves its entry behind.
            index = self._database.key(partition_of_run(run_id), Key.APPROVALS, escape(tenant))
            await self._database.command("ZREM", index, index_entry)
            return None
        return call if call.state == pb.TOOL_CALL_STATE_AWAITING_APPROVAL else None

    async def _void_if_ended(self, run: RunRef, call_id: str) -> tuple[bool, pb.ToolCall, str]:
        """Read a call, and void its approval if its run has ended. A void call asks again if its run is retried."""
        found = _, call, _ = await self._script(run, call_id)
        if call.state != pb.TOOL_CALL_STATE_AWAITING_APPROVAL or not call.approval.agent or await self._is_alive(run):
            return found
        return await self._script(run, call_id, decision=void_decision())

    async def _is_alive(self, run: RunRef) -> bool:
        try:
            return (await self._runs.ReadRun(ReadRunRequest(run=run))).run.run.state in _ALIVE
        except RunNotFound:
            return False

    async def _script(self, run: RunRef, call_id: str, **args: object) -> tuple[bool, pb.ToolCall, str]:
        reply = await self._router.in_run("decide_approval", run, id=call_id, **args)
        if not reply:
            raise CallNotFound(f"the run has no tool call {call_id!r}; `stepwell runs calls {run.run_id}` lists them")
        return bool(reply[0]), read_entry(*reply[1]).call, reply[2].decode()


def _canonical(arguments_json: str) -> str:
    """Return text to compare, since Python takes 1, 1.0 and true for the same."""
    return json.dumps(json.loads(arguments_json), sort_keys=True)


def void_decision() -> dict[str, Any]:
    """Return the decision on a call whose run has ended."""
    return _decision(pb.Approval(state=pb.APPROVAL_STATE_VOID), None)


def _decision(record: pb.Approval, refusal: str | None, edit: str = "") -> dict[str, Any]:
    identity = digest(record.state, record.decided_by, record.comment, edit)
    record.decide_time.GetCurrentTime()
    return {
        "word": name_of(pb.ApprovalState.DESCRIPTOR, record.state).lower(),
        "digest": identity,
        "record": record.SerializeToString(),
        "outcome": refusal and CallOutcome(settled_error=refusal).SerializeToString(),
    }


def _checked_edit(tool: str, text: str, schema: str) -> str:
    arguments, problem = schema_of(schema or "{}").check(tool, user_json.parse("the arguments", text))
    if problem:
        raise InvalidArgument(advice.without_advice(problem))
    return json.dumps(arguments, ensure_ascii=False)
