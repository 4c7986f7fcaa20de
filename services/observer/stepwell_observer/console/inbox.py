"""The tool calls that wait for a person: approvals, and unknown outcomes."""

import asyncio
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stepwell.errors import CallNotFound, CallNotOpen, InvalidArgument, PermissionDenied, RunNotFound
from stepwell.v1 import tool_pb2 as pb
from stepwell.v1.run_pb2 import RUN_REASON_OUTCOME_UNKNOWN, RUN_STATE_PAUSED
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell_observer.console.api import Api
from stepwell_observer.console.cookies import read_form
from stepwell_observer.console.rendering import here, render, status_of
from stepwell_observer.console.runs import read_page

_PAGE_SIZE = 25
_UNSETTLED = (pb.TOOL_CALL_STATE_UNKNOWN, pb.TOOL_CALL_STATE_HELD)


async def show(request: Request) -> Response:
    return render(request, "inbox.html", form={}, **await _read(request))


async def answer(request: Request) -> Response:
    form = await read_form(request)
    try:
        call = await _act(Api(request), form)
    except (InvalidArgument, PermissionDenied, CallNotOpen, CallNotFound, RunNotFound) as error:
        return render(request, "inbox.html", status_of(error), form=form, problem=str(error), **await _read(request))
    return RedirectResponse(here(request, done=form["verdict"], of=request.query_params.get("run") or call.run_id), 303)


async def _act(api: Api, form: dict[str, str]) -> pb.ToolCall:
    decision = pb.DecideApprovalRequest(
        run_id=form.get("run", ""), call_id=form.get("call", ""), comment=form.get("comment", "")
    )
    settlement = pb.SettleToolCallRequest(run_id=decision.run_id, call_id=decision.call_id)
    match verdict := form.get("verdict"):
        case "approve" | "edit" | "reject":
            decision.approve = verdict != "reject"
            if verdict == "edit":
                decision.arguments_json = form.get("arguments", "")
            return (await api.tools.DecideApproval(decision)).call
        case "result" | "error":
            if not (text := form.get("text", "")).strip():
                raise InvalidArgument(f"write what the model is to be told as the tool's {verdict}")
            setattr(settlement, verdict, text)
        case "run_again":
            settlement.run_again = True
        case _:
            raise InvalidArgument("the form has no verdict; use one of its buttons")
    return (await api.tools.SettleToolCall(settlement)).call


async def _read(request: Request) -> dict[str, Any]:
    api, query = Api(request), request.query_params
    if run_id := query.get("run"):
        calls = (await api.tools.ListToolCalls(pb.ListToolCallsRequest(run_id=run_id))).calls
        return {
            "approvals": [call for call in calls if call.state == pb.TOOL_CALL_STATE_AWAITING_APPROVAL],
            "unknown": [call for call in calls if call.state in _UNSETTLED],
            "runs": {},
        }
    paused = ListRunsRequest(
        state=RUN_STATE_PAUSED,
        reason=RUN_REASON_OUTCOME_UNKNOWN,
        page_size=_PAGE_SIZE,
        page_token=query.get("unknown", ""),
    )
    approvals, (runs, more_unknown) = await asyncio.gather(
        api.tools.ListApprovals(pb.ListApprovalsRequest(page_size=_PAGE_SIZE, page_token=query.get("approvals", ""))),
        read_page(api, paused),
    )
    journals = await asyncio.gather(*(_unsettled(api, run.id) for run in runs))
    return {
        "approvals": approvals.calls,
        "more_approvals": approvals.next_page_token,
        # A parent lists its children's calls too.
        "unknown": list({call.id: call for calls in journals for call in calls}.values()),
        "more_unknown": more_unknown,
        "runs": {run.id: run for run in runs},
    }


async def _unsettled(api: Api, run_id: str) -> list[pb.ToolCall]:
    try:
        calls = (await api.tools.ListToolCalls(pb.ListToolCallsRequest(run_id=run_id))).calls
    except RunNotFound:
        return []
    return [call for call in calls if call.state in _UNSETTLED]
