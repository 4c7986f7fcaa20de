"""Holds a child that a task asks for in place of an earlier one, since it could repeat that one's writes."""

import asyncio
import json
import secrets
from collections import Counter

from stepwell._wire.ids import digest
from stepwell.agents._children import AgentResult
from stepwell.errors import LeaseLost
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell.v1.run_pb2 import RUN_REASON_OUTCOME_UNKNOWN
from stepwell.v1.run_state_pb2 import StartChildRequest
from stepwell_scheduler import plain
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.stopping import refuse
from stepwell_scheduler.context.stop_signal import LEASE_LOST, Stop
from stepwell_scheduler.policies.journal.gateway import Gateway
from stepwell_scheduler.storage.releases import paused

_TOOL = "stepwell.agents.run_agent"
_NEIGHBOURS_SECONDS = 0.5


class Diverged(Exception):
    """State has not started a child, since its task has another that it has not asked for again."""

    def __init__(self, task_children: int) -> None:
        self.task_children = task_children


class HeldChildren:
    """Puts one claim's diverging children in the journal as held calls, which a person settles like any other."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._held: Counter[tuple[str, str, int]] = Counter()

    async def let_neighbours_ask(self) -> None:
        """Parallel calls may be just behind this one."""
        await self._gateway.bridge.call(asyncio.sleep(_NEIGHBOURS_SECONDS))

    async def verdict(self, call: Call, request: StartChildRequest, task_children: int) -> AgentResult | None:
        """Pause the run until a person has decided. Give what they put in the child's place, or None to start it."""
        # The id leaves out the input, which may differ yet again after the pause. The count makes a verdict good for
        # one child.
        self._held[place := (request.visit, request.run.agent, task_children)] += 1
        id = digest(call.run.id, request.task_id, request.run.agent, task_children, self._held[place]).hex()
        try:
            response = await self._gateway.ask(call, self._begin(_held_call(id, call, request)))
        except LeaseLost:
            refuse(call, LEASE_LOST)
        if response.verdict != pb.CALL_VERDICT_REPLAY:
            message = f"{call.step.name} is held: its node ran again, and asked for it in place of another child"
            call.notice("child", f"{message}; a `key` would find the same child")
            await self.let_neighbours_ask()
            refuse(call, Stop(paused(RUN_REASON_OUTCOME_UNKNOWN)))
        match response.outcome.WhichOneof("value"):
            case "settled_result":
                return AgentResult("", _as_output(response.outcome.settled_result))
            case "settled_error":
                return AgentResult("", None, response.outcome.settled_error)
        return None

    async def _begin(self, request: pb.BeginCallRequest) -> pb.BeginCallResponse:
        return await self._gateway.peers.journal.BeginCall(request)


def _held_call(id: str, call: Call, child: StartChildRequest) -> pb.BeginCallRequest:
    """It brings its own outcome, so `run_again` finishes it at once, and no crash can leave it unknown."""
    arguments = plain.to_json({"agent": child.run.agent, "input": call.input}, sort=True).decode()
    return pb.BeginCallRequest(
        lease=child.lease,
        call=tool_pb2.ToolCall(id=id, tool=_TOOL, arguments_json=arguments, effect=tool_pb2.TOOL_EFFECT_WRITE),
        # A task of its own, or the real one's writes would diverge once it no longer asks for this.
        origin=pb.CallOrigin(task_id=id, checkpoint_id=child.parent_checkpoint_id),
        token=secrets.token_hex(8),
        visit=child.visit,
        replaces_a_write=True,
        hold=True,
        repeated_outcome=outcomes.of_result(outcomes.Result("The child may start.", [], 0), as_tree=False),
    )


def _as_output(result: str) -> object:
    try:
        return json.loads(result)
    except ValueError:
        return result
