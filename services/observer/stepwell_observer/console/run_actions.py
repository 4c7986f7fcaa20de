"""What a person can do to one run: answer, pause, cancel, retry and delete it, and read its journal."""

import json
import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stepwell._wire.ids import parse_run_id
from stepwell.errors import CallNotFound, InvalidArgument
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.run_pb2 import (
    RUN_STATE_CANCELLED,
    RUN_STATE_PAUSED,
    RUN_STATE_QUEUED,
    RUN_STATE_RUNNING,
    Run,
    RunState,
)
from stepwell.v1.tool_pb2 import GetToolResultRequest, ListToolCallsRequest
from stepwell.v1.trace_pb2 import GetTraceRequest
from stepwell_observer.console import json_text
from stepwell_observer.console.actions import Done, Stale, Submission, action, choice
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.formatting import count, word
from stepwell_observer.console.rendering import number_in, render
from stepwell_observer.console.runs import read_page
from stepwell_observer.console.urls import url

_UNFINISHED = (RUN_STATE_QUEUED, RUN_STATE_RUNNING, RUN_STATE_PAUSED)
_MOST_CANCELLED = 200
_PAGE_CALLS = 50


async def read_run(api: ApiClient, run_id: str) -> Run:
    return (await api.runs.GetRun(pb.GetRunRequest(run_id=run_id))).run


async def ask(request: Request) -> Response:
    run = await read_run(ApiClient(request), request.path_params["run"])
    return render(request, "run_question.html", run=run, verb=request.scope["path"].rpartition("/")[2])


@action
async def resume(form: Submission) -> Done:
    # With its segment, a late repeat cannot answer the next question.
    wanted = pb.ResumeRunRequest(run_id=_run_id(form), segment=_segment(form), request_id=form.request_id)
    for name, text in form.fields.items():
        if name.startswith("answer:"):
            wanted.answers_json[name.removeprefix("answer:")] = _answer(text, form["format"])
    return _done("The run goes on.", (await form.api.runs.ResumeRun(wanted)).run)


@action
async def pause(form: Submission) -> Done:
    run = await read_run(form.api, _run_id(form))
    if run.segment != _segment(form):
        raise Stale("the run has been continued since this page showed it, so it was not paused; look at it again")
    await form.api.runs.PauseRun(pb.PauseRunRequest(run_id=run.id))
    return _done("The run pauses at its next checkpoint.", run)


@action
async def retry(form: Submission) -> Done:
    return _done("The run goes on from the step that failed.", await retry_segment(form, _run_id(form)))


async def retry_segment(form: Submission, run_id: str) -> Run:
    """Retry the failure that the visitor saw, and no later one."""
    run = await read_run(form.api, run_id)
    if run.segment > _segment(form):
        return run
    wanted = pb.RetryRunRequest(run_id=run.id, request_id=f"console/retry/{run.segment}")
    return (await form.api.runs.RetryRun(wanted)).run


@action
async def cancel(form: Submission) -> Done:
    wanted = pb.CancelRunRequest(run_id=_run_id(form), rollback=bool(form["rollback"]))
    run = (await form.api.runs.CancelRun(wanted)).run
    if wanted.rollback:
        return Done("The run is cancelled and undone.", url("/session", id=run.session_id), leaves=True)
    if word(run, "state") in ("succeeded", "failed"):
        raise Stale(f"the run had already {word(run, 'state')}, so there was nothing to cancel")
    return _done("The run is cancelled." if run.state == RUN_STATE_CANCELLED else "The run is being cancelled.", run)


@action
async def delete(form: Submission) -> Done:
    await form.api.runs.DeleteRun(pb.DeleteRunRequest(run_id=_run_id(form)))
    return Done("The run is deleted.", url("/runs"), leaves=True)


async def ask_about_all(request: Request) -> Response:
    query = request.query_params
    search = pb.ListRunsRequest(session_id=query.get("session", ""), page_size=_MOST_CANCELLED)
    search.user_id, search.agent = query.get("user", ""), query.get("agent", "")
    chosen = choice("state", query.get("state", "").lower(), RunState.DESCRIPTOR)
    runs: list[Run] = []
    for state in _UNFINISHED:
        if chosen in (0, state) and len(runs) < _MOST_CANCELLED:
            wanted = pb.ListRunsRequest()
            wanted.CopyFrom(search)
            wanted.state = state
            runs += (await read_page(ApiClient(request), wanted))[0]
    tops = [run for run in runs[:_MOST_CANCELLED] if not run.parent_run_id]
    return render(request, "cancel_runs.html", runs=tops, more=len(runs) >= _MOST_CANCELLED)


@action
async def cancel_all(form: Submission) -> Done:
    # By their ids, so that no run is cancelled that came after the question.
    wanted = pb.CancelRunsRequest(run_ids=form["runs"].split(), rollback=bool(form["rollback"]))
    cancelled = (await form.api.runs.CancelRuns(wanted)).run_ids
    return Done(f"Cancelled {count(len(cancelled), 'run')}.", url("/runs", session=form.query("session")))


async def show_calls(request: Request) -> Response:
    run_id = request.path_params["run"]
    calls = (await ApiClient(request).tools.ListToolCalls(ListToolCallsRequest(run_id=run_id))).calls
    start = number_in(request, "start", 0)
    following = start + _PAGE_CALLS if start + _PAGE_CALLS < len(calls) else 0
    return render(request, "calls.html", run_id=run_id, calls=calls[start : start + _PAGE_CALLS], following=following)


async def show_result(request: Request) -> Response:
    """Give the whole of a result of which the model got an excerpt. Any other is in its step of the trace."""
    api, run_id, call_id = ApiClient(request), request.path_params["run"], request.path_params["call"]
    try:
        whole = await api.tools.GetToolResult(GetToolResultRequest(run_id=run_id, call_id=call_id))
    except CallNotFound:
        steps = (await api.traces.GetTrace(GetTraceRequest(run_id=run_id, without_content=True))).steps
        step = next((step.id for step in reversed(steps) if step.call_id == call_id), None)
        return RedirectResponse(url(f"/runs/{parse_run_id(run_id)}", step=step), 303)
    return Response(whole.text, media_type="text/plain")


async def export_recording(request: Request) -> Response:
    wanted = pb.GetRecordingRequest(run_id=request.path_params["run"])
    recording = (await ApiClient(request).runs.GetRecording(wanted)).recording
    return Response(recording, media_type="application/octet-stream", headers=download(f"{wanted.run_id}.recording"))


def download(name: str) -> dict[str, str]:
    """Return the header that makes a browser save a response, under as much of this name as is safe in one."""
    safe = re.sub(r"[^A-Za-z0-9.-]+", "_", name)[-100:]
    return {"Content-Disposition": f'attachment; filename="{safe}"'}


def _run_id(form: Submission) -> str:
    return str(form.request.path_params["run"])


def _segment(form: Submission) -> int:
    if not 0 < (segment := form.number("segment")) < 2**31:
        raise InvalidArgument("the form names no segment of the run; open the page again")
    return segment


def _answer(text: str, format: str) -> str:
    if not text.strip():
        raise InvalidArgument("write an answer to each question")
    return json_text.check_exact(text) if format == "json" else json.dumps(text)


def _done(message: str, run: Run) -> Done:
    return Done(message, url(f"/runs/{run.id}"), data={"run": run.id, "segment": run.segment})


ROUTES = {
    **{f"GET /runs/{{run}}/{verb}": ask for verb in ("resume", "cancel", "delete")},
    "GET /runs/{run}/calls": show_calls,
    "GET /runs/{run}/calls/{call}/result": show_result,
    "GET /runs/{run}/recording": export_recording,
    "GET /cancel": ask_about_all,
    "POST /cancel": cancel_all,
    "POST /runs/{run}/resume": resume,
    "POST /runs/{run}/pause": pause,
    "POST /runs/{run}/retry": retry,
    "POST /runs/{run}/cancel": cancel,
    "POST /runs/{run}/delete": delete,
}
