"""Every pause of a run as interrupts, and a resume's value as their answers."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from stepwell._auth.principal import Role
from stepwell._wire.ids import digest
from stepwell._wire.names import name_of
from stepwell._wire.segment_ids import segment_id
from stepwell.errors import CheckpointNotFound, InvalidArgument, SessionNotFound, UnknownAgent
from stepwell.v1 import run_pb2, tool_pb2
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import StoredRun
from stepwell.v1.session_pb2 import GetStateRequest
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.options import Options, read_options
from stepwell_scheduler.storage.details import as_interrupts
from stepwell_scheduler.storage.records import ROOT

_ADVICE = {
    run_pb2.RUN_REASON_APPROVAL: "A tool call needed approval, which has been decided.",
    run_pb2.RUN_REASON_OUTCOME_UNKNOWN: "A write was cut off. Say what became of it with `stepwell runs settle`.",
    run_pb2.RUN_REASON_BUDGET: "A budget has no room. The run continues by itself once it has.",
    run_pb2.RUN_REASON_RESTORED: "The run is from a backup, and may repeat writes. A run with no input continues it.",
    run_pb2.RUN_REASON_REQUESTED: "The run was paused on request. A run with no input continues it.",
}


class _Action(Options):
    """A tool call, as a person has edited it."""

    name: str
    args: dict[str, Any]


class _Decision(Options):
    """A person's answer about one tool call."""

    type: Literal["approve", "edit", "reject"]
    message: str | None = None
    edited_action: _Action | None = None
    editedAction: _Action | None = None
    """The JavaScript SDK sends both spellings."""


class _Decisions(Options):
    """A resume's value, in the form of LangChain's HumanInTheLoopMiddleware."""

    decisions: list[_Decision]


async def interrupts_of(client: ClientCall, stored: StoredRun) -> list[dict[str, Any]]:
    run = stored.run
    if run.state != run_pb2.RUN_STATE_PAUSED:
        return []
    if run.reason == run_pb2.RUN_REASON_INTERRUPT:
        return [] if await _is_passed(client, stored) else as_interrupts(stored.questions)
    return [await own_interrupt(client, run)]


async def _is_passed(client: ClientCall, stored: StoredRun) -> bool:
    """Say whether an edit has stood in for the nodes that asked."""
    session_id = stored.run.session_id
    with contextlib.suppress(CheckpointNotFound, SessionNotFound, UnknownAgent):
        head = await (await client.checkpoints(session_id)).get(ROOT)
        if head and not head.run_id and stored.checkpoint_id not in ("", head.id):
            then = await client.ask(
                client.api.sessions.state, GetStateRequest(session_id=session_id, checkpoint_id=stored.checkpoint_id)
            )
            now = await client.ask(client.api.sessions.state, GetStateRequest(session_id=session_id))
            return set(then.next_nodes).isdisjoint(now.next_nodes)
    return False


async def own_interrupt(client: ClientCall, run: Run) -> dict[str, Any]:
    """Describe a pause of Stepwell's. An approval has the form of LangChain's HumanInTheLoopMiddleware."""
    if not (calls := await awaiting_approval(client, run)):
        return plain_interrupt(run)
    actions = [
        {"name": call.tool, "args": json.loads(call.arguments_json), "description": _why(call)} for call in calls
    ]
    edit = ["edit"] * (client.caller.has(Role.APPROVER) or not all(call.approval.may_repeat for call in calls))
    reviews = [
        {"action_name": tool, "allowed_decisions": ["approve", *edit, "reject"]}
        for tool in dict.fromkeys(call.tool for call in calls)
    ]
    value = {"stepwell": "APPROVAL", "action_requests": actions, "review_configs": reviews}
    return {"id": _approval_id(calls), "value": value}


def _why(call: tool_pb2.ToolCall) -> str:
    approval = call.approval
    change = approval.changed_version and (
        f" (the agent's code has changed: version {approval.asked_version} asked, "
        f"and version {approval.changed_version} will run it)"
    )
    if approval.may_repeat:
        return (
            f"{call.tool} already ran before this conversation went back. Run it again, with these arguments?{change}"
        )
    return f"{call.tool} needs approval{change}"


def plain_interrupt(run: Run) -> dict[str, Any]:
    value = {
        "stepwell": name_of(run_pb2.RunReason.DESCRIPTOR, run.reason),
        "message": run.error.message or _ADVICE.get(run.reason, ""),
        "run_id": segment_id(run.id, run.segment),
        "call_ids": list(run.unknown_call_ids),
    }
    return {"id": digest(run.id, run.segment).hex(), "value": value}


async def awaiting_approval(client: ClientCall, run: Run) -> list[tool_pb2.ToolCall]:
    if run.reason != run_pb2.RUN_REASON_APPROVAL:
        return []
    calls = (await client.ask(client.api.approvals.tool_calls, tool_pb2.ListToolCallsRequest(run_id=run.id))).calls
    return [call for call in calls if call.state == tool_pb2.TOOL_CALL_STATE_AWAITING_APPROVAL]


def is_by_id(resume: Any) -> bool:
    """Tell a map of answers from one answer, as LangGraph does."""
    return isinstance(resume, dict) and bool(resume) and all(re.fullmatch("[0-9a-f]{32}", key) for key in resume)


def as_decisions(run: Run, calls: Sequence[tool_pb2.ToolCall], resume: Any) -> list[tool_pb2.DecideApprovalRequest]:
    if is_by_id(resume):
        if list(resume) != [id := _approval_id(calls)]:
            raise InvalidArgument(f"run {run.id} has no interrupt {min(resume.keys() - {id})!r}; its id is {id}")
        resume = resume[id]
    if isinstance(resume, bool):
        resume = {"decisions": [{"type": "approve" if resume else "reject"}] * len(calls)}
    if not isinstance(resume, dict) or len(decisions := read_options(_Decisions, resume).decisions) != len(calls):
        raise InvalidArgument(
            f"{len(calls)} of the run's tool calls await approval; resume with true, with false, or with one decision "
            'for each, as in {"decisions": [{"type": "approve"}]}'
        )
    requests = []
    for call, decision in zip(calls, decisions, strict=True):
        request = tool_pb2.DecideApprovalRequest(
            run_id=run.id, call_id=call.id, approve=decision.type != "reject", comment=decision.message or ""
        )
        action = decision.edited_action or decision.editedAction
        if (action and action.name) != (call.tool if decision.type == "edit" else None):
            raise InvalidArgument(f"edited_action goes with the decision 'edit', and its name stays {call.tool!r}")
        if action:
            request.arguments_json = json.dumps(action.args)
        requests.append(request)
    return requests


def _approval_id(calls: Sequence[tool_pb2.ToolCall]) -> str:
    return digest(*(call.id for call in calls)).hex()
