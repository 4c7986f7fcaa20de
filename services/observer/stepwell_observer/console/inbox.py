"""The tool calls that wait for a person: approvals, and unknown outcomes."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire.ids import digest
from stepwell.errors import CallNotFound, CallNotOpen, InvalidArgument, RunNotFound, StepwellError
from stepwell.v1 import tool_pb2 as pb
from stepwell.v1.run_pb2 import RUN_REASON_OUTCOME_UNKNOWN, RUN_STATE_PAUSED, Run
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell.v1.session_pb2 import GetStateRequest
from stepwell_observer.console import json_text, messages
from stepwell_observer.console.actions import Done, Pages, Submission, action
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.cookies import credential_of
from stepwell_observer.console.rendering import macros_of, render
from stepwell_observer.console.run_actions import read_run
from stepwell_observer.console.runs import read_page
from stepwell_observer.console.urls import here
from stepwell_observer.console.visitor import current_visitor

_PAGE_SIZE = 25
_LONGEST_QUESTION = 2000
# The inbox asks for its cards every few seconds, and a call's question never changes.
_questions: TTLCache[bytes, str] = TTLCache(maxsize=2048, ttl=300)
_UNSETTLED = (pb.TOOL_CALL_STATE_UNKNOWN, pb.TOOL_CALL_STATE_HELD)
_OUTCOMES = {
    "approve": "Approved",
    "edit": "Approved as edited",
    "reject": "Rejected",
    "result": "Recorded as done",
    "error": "Recorded as not done",
    "run_again": "Will run",
}


@dataclass(frozen=True)
class Card:
    """Holds one call as the inbox shows it."""

    call: pb.ToolCall
    run: Run | None = None
    question: str = ""
    """This is what the customer said last."""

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
    found = await _read(request)
    found["waiting"] = await asyncio.gather(*(with_question(request, card) for card in found["waiting"]))
    return render(request, "inbox.html", **found)


async def with_question(request: Request, card: Card) -> Card:
    """Add the message that led to a call. A card can be decided without it, so a failure to read it is passed over."""
    if card.call.approval.state and not card.call.approval.agent:
        return card
    key = digest(credential_of(request), card.version)
    if (question := _questions.get(key)) is None:
        try:
            question = _questions[key] = await _read_question(ApiClient(request), card.call.run_id)
        except StepwellError:
            return card
    return replace(card, question=question)


async def _read_question(api: ApiClient, run_id: str) -> str:
    run = await read_run(api, run_id)
    # A child's own user is its parent's model.
    while run.parent_run_id:
        run = await read_run(api, run.parent_run_id)
    said, _ = messages.split_state(messages.parse(run.output_json))
    if not said:
        state = (await api.sessions.GetState(GetStateRequest(session_id=run.session_id))).state
        said, _ = messages.split_state(messages.parse(state.values_json))
    text = next((one.text for one in messages.last_exchange(said) if one.role == "user"), "")
    return text if len(text) <= _LONGEST_QUESTION else f"{text[:_LONGEST_QUESTION]}…"


async def answer(form: Submission) -> Done:
    card = await _find(form.api, form.fields)
    # For a call that is closed, the gateway tells a repeat of its decision from another decision.
    if card.is_open and form["version"] != card.version:
        raise CallNotOpen("this call has changed since it was shown, so nothing was decided; use its new card")
    verdict = _verdict(card, form.fields)
    is_approval = verdict in ("approve", "edit", "reject")
    call = await (_decide if is_approval else _settle)(form.api, card.call, verdict, form.fields)
    if verdict == "edit" and not call.approval.HasField("edited_arguments_json"):
        verdict = "approve"
    by = call.approval.decided_by if is_approval else call.settlement.settled_by
    notice = macros_of(form.request, "card.html").decided(Card(call), _OUTCOMES[verdict], by)
    return Done(_OUTCOMES[verdict], here(form.request), data={"notice": notice})


class _CardPages(Pages):
    """Answers with one card only, so that a second click has no other to land on."""

    def done(self, request: Request, done: Done) -> Response:
        return render(request, "answer.html", notice=done.data["notice"])

    async def failed(self, request: Request, fields: dict[str, str], status: int, problem: str) -> Response:
        # A card has buttons only for a visitor who has been identified.
        if current_visitor().role:
            try:
                card = await with_question(request, await _find(ApiClient(request), fields))
            except (CallNotFound, RunNotFound):
                return render(request, "answer.html", status, problem=problem)
            except StepwellError:
                pass
            else:
                typed = fields if fields.get("version") == card.version else {}
                return render(request, "answer.html", status, card=card, typed=typed, problem=problem)
        return await super().failed(request, fields | {"fixed": "run call version"}, status, problem)


def _decider() -> str:
    """Return the name to record for the visitor. A key with no user is known by its id."""
    visitor = current_visitor()
    return visitor.user or (visitor.key_id and f"key {visitor.key_id}")


async def _find(api: ApiClient, form: dict[str, str]) -> Card:
    for call in (await api.tools.ListToolCalls(pb.ListToolCallsRequest(run_id=form.get("run", "")))).calls:
        if call.id == form.get("call"):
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
        run_id=call.run_id,
        call_id=call.id,
        approve=verdict != "reject",
        comment=form.get("comment", ""),
        user_id=_decider(),
    )
    if verdict == "edit":
        decision.arguments_json = json_text.check_exact(form["arguments"])
    return (await api.tools.DecideApproval(decision)).call


async def _settle(api: ApiClient, call: pb.ToolCall, verdict: str, form: dict[str, str]) -> pb.ToolCall:
    settlement = pb.SettleToolCallRequest(
        run_id=call.run_id, call_id=call.id, start_time=call.start_time, user_id=_decider()
    )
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


ROUTES = {"GET /inbox": show, "POST /inbox": action(answer, _CardPages())}
