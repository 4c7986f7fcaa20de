"""What a person can do to one run: answer, pause, cancel, retry and delete it."""

import json

from starlette.requests import Request
from starlette.responses import Response

from stepwell.errors import InvalidArgument, RunNotFound
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.run_pb2 import RUN_STATE_CANCELLED, Run
from stepwell_observer.console import json_text
from stepwell_observer.console.actions import Done, Stale, Submission, action
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.formatting import word
from stepwell_observer.console.rendering import render, url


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
    try:
        await form.api.runs.DeleteRun(pb.DeleteRunRequest(run_id=_run_id(form)))
    except RunNotFound:
        return Done("There is no such run any more.", url("/runs"), leaves=True)
    return Done("The run is deleted.", url("/runs"), leaves=True)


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
    "POST /runs/{run}/resume": resume,
    "POST /runs/{run}/pause": pause,
    "POST /runs/{run}/retry": retry,
    "POST /runs/{run}/cancel": cancel,
    "POST /runs/{run}/delete": delete,
}
