"""A call in the revisions from 2026-07-28, where a server asks by a result, and the client calls again to answer.

The state that the client echoes is only the id of the run's segment. It needs no signature, since it grants nothing.
"""

import asyncio
import contextlib
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import ServerRequestContext

from stepwell.errors import InvalidArgument, RunNotFound, StepwellError, Unavailable
from stepwell_scheduler.app.conversation.questions import as_resume
from stepwell_scheduler.app.segments import cancel_segment
from stepwell_scheduler.http_api.mcp import forms
from stepwell_scheduler.http_api.mcp.calls import Call, Progress, Stop, request_id_in
from stepwell_scheduler.http_api.mcp.results import refused, result_of
from stepwell_scheduler.http_api.mcp.tools import AgentTool
from stepwell_scheduler.http_api.request import HttpRequest

_Result = types.CallToolResult | types.InputRequiredResult
_HANDOVER_SECONDS = 1.0


async def call_tool(
    request: HttpRequest, tool: AgentTool, context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> _Result:
    try:
        is_repeatable = bool(request_id_in(params))
        # A hang-up at this point must not leave a run that nobody knows of.
        with anyio.CancelScope(shield=True):
            if params.request_state is None:
                call = await Call.begin(request, tool, params, {})
            else:
                call = await _come_back(request, tool, params.request_state, params.input_responses or {})
        only_waits = tool.names_a_run(params.arguments or {}) and not call.has_resumed
        try:
            return await _follow(call, context, params)
        except asyncio.CancelledError:
            # To hang up is how these revisions cancel, unless the client has said that it will be back.
            # A call that only waits has set nothing going, and the run may be someone else's.
            if not (is_repeatable or only_waits or request.client.api.host.closing.is_set()):
                with anyio.CancelScope(shield=True), contextlib.suppress(StepwellError):
                    await cancel_segment(call.client, call.segment)
            raise
    except StepwellError as error:
        return refused(error)


async def _come_back(request: HttpRequest, tool: AgentTool, state: str, responses: types.InputResponses) -> Call:
    try:
        call = await Call.find(request, state, {}, tool)
    except (RunNotFound, InvalidArgument):
        raise MCPError(types.INVALID_PARAMS, "requestState is not one that this tool gave this caller") from None
    if not (responses and (stop := await call.waiting())):
        return call
    answers: dict[str, Any] = {}
    for key, question in forms.keyed(stop.questions).items():
        if isinstance(response := responses.get(key), types.ElicitResult):
            try:
                answers |= as_resume([question], {question.id: forms.answer_in(response, question)}) or {}
            except InvalidArgument as error:
                call.note = f"The run was not answered: {error}."
    if answers:
        await call.resume(stop.run, answers)
    return call


async def _follow(call: Call, context: ServerRequestContext[Any], params: types.CallToolRequestParams) -> _Result:
    with_progress = dict(params.meta or {}).get("progress_token") is not None
    try:
        async with contextlib.aclosing(call.follow(with_progress=with_progress)) as items:
            async for item in items:
                if isinstance(item, Progress):
                    await context.session.report_progress(item.number, message=item.message)
                else:
                    stop = item
    except Unavailable:
        # The client calls again at once, and only so many times. A load balancer needs a moment to send it elsewhere.
        await asyncio.sleep(_HANDOVER_SECONDS)
        return types.InputRequiredResult(request_state=call.segment.id)
    # A user who has just left a question unanswered is not asked it again.
    if not call.note and (requests := _requests(stop, context)):
        return types.InputRequiredResult(input_requests=requests, request_state=call.segment.id)
    return result_of(call.tool, *stop, call.note)


def _requests(stop: Stop, context: ServerRequestContext[Any]) -> types.InputRequests:
    if not forms.takes_forms(context.session.client_capabilities):
        return {}
    requests = {
        key: forms.as_request(one, context.protocol_version) for key, one in forms.keyed(stop.questions).items()
    }
    return {key: one for key, one in requests.items() if one}
