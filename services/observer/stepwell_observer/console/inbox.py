"""The tool calls that wait for a person: approvals, and unknown outcomes."""

import asyncio
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire.ids import digest
from stepwell.errors import CallNotFound, CallNotOpen, InvalidArgument, PermissionDenied, RunNotFound
from stepwell.v1 import tool_pb2 as pb
from stepwell.v1.run_pb2 import RUN_REASON_OUTCOME_UNKNOWN, RUN_STATE_PAUSED, Run
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell_observer.console import json_text
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.cookies import read_form
from stepwell_observer.console.rendering import render, status_of
from stepwell_observer.console.runs import read_page

_PAGE_SIZE = 25
_UNSETTLED = (pb.TOOL_CALL_STATE_UNKNOWN, pb.TOOL_CALL_STATE_HELD)


@dataclass(frozen=True)
class Card:
    """Holds one call as the inbox shows it."""

    call: pb.ToolCall
    run: Run | None = None

    @property
    def is_open(self) -> bool:
        return self.call.state in (pb.TOOL_CALL_STATE_AWAITING_APPROVAL, *_UNSETTLED)

    @property
    def arguments(self) -> str:
        return self.call.approval.edited_arguments_json or self.call.arguments_json

    @property
    def editor_text(self) -> str:
        return json_text.indent(self.call.arguments_json)

    @property
    def version(self) -> str:
        """This changes when the call asks anew, as it does when its next try is cut off too, or if its code changes."""
        call = self.call
        started, code = call.start_time.ToMilliseconds(), call.approval.changed_version
        return digest(call.run_id, call.id, call.state, self.arguments, started, code).hex()

    def is_edited(self, form: dict[str, str]) -> bool:
        return "arguments" in form and form["arguments"] != self.editor_text


async def show(request: Request) -> Response:
    return render(request, "inbox.html", **await _read(request))


async def answer(request: Request) -> Response:
    api, form, card = ApiClient(request), await read_form(request), None
    try:
        card = await _find(api, form.get("run", ""), form.get("call", ""))
        # For a call that is closed, the gateway tells a repeat of its decision from another decision.
        if card.is_open and form.get("version") != card.version:
            form = {}
            raise CallNotOpen("this call has changed since it was shown, so nothing was decided; use its new card")
        verdict = _verdict(card, form)
        act = _decide if verdict in ("approve", "edit", "reject") else _settle
        return render(request, "answer.html", card=Card(await act(api, card.call, verdict, form)), verdict=verdict)
    except (InvalidArgument, PermissionDenied, CallNotOpen, CallNotFound, RunNotFound) as error:
        return render(request, "answer.html", status_of(error), card=card, typed=form, problem=str(error))


async def _find(api: ApiClient, run_id: str, call_id: str) -> Card:
    for call in (await api.tools.ListToolCalls(pb.ListToolCallsRequest(run_id=run_id))).calls:
        if call.id == call_id:
            return Card(call)
    raise CallNotFound("this call is not yours to see, or no longer exists; its session may have been deleted")


def _verdict(card: Card, form: dict[str, str]) -> str:
    """Return the form's verdict.

    The button must agree with the editor, which a browser without scripts can fold over an edit.
    """
    verdict, edited = form.get("verdict", ""), card.is_edited(form)
    if verdict == "approve" and edited:
        raise InvalidArgument("you have edited the arguments, so nothing was approved; approve them as edited")
    return "approve" if verdict == "edit" and not edited else verdict


async def _decide(api: ApiClient, call: pb.ToolCall, verdict: str, form: dict[str, str]) -> pb.ToolCall:
    decision = pb.DecideApprovalRequest(
        run_id=call.run_id, call_id=call.id, approve=verdict != "reject", comment=form.get("comment", "")
    )
    if verdict == "edit":
        decision.arguments_json = json_text.check_exact(form["arguments"])
    return (await api.tools.DecideApproval(decision)).call


async def _settle(api: ApiClient, call: pb.ToolCall, verdict: str, form: dict[str, str]) -> pb.ToolCall:
    settlement = pb.SettleToolCallRequest(run_id=call.run_id, call_id=call.id, start_time=call.start_time)
    match verdict:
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
    api, query = ApiClient(request), request.query_params
    if run_id := query.get("run"):
        calls = (await api.tools.ListToolCalls(pb.ListToolCallsRequest(run_id=run_id))).calls
        return {"waiting": [card for card in map(Card, calls) if card.is_open]}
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
    by_id = {run.id: run for run in runs}
    # A parent lists its children's calls too.
    unknown = {call.id: Card(call, by_id.get(call.run_id)) for calls in journals for call in calls}
    return {
        "waiting": [*map(Card, approvals.calls), *unknown.values()],
        "more_approvals": approvals.next_page_token,
        "more_unknown": more_unknown,
    }


async def _unsettled(api: ApiClient, run_id: str) -> list[pb.ToolCall]:
    try:
        calls = (await api.tools.ListToolCalls(pb.ListToolCallsRequest(run_id=run_id))).calls
    except RunNotFound:
        return []
    return [call for call in calls if call.state in _UNSETTLED]
