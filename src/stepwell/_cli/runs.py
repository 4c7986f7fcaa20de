"""`stepwell runs`."""

import contextlib
import time
from typing import Annotated, Any

import typer

from stepwell import Client, Run, RunHandle, RunState
from stepwell._cli.arguments import (
    JSON_SOURCE,
    TIME_HELP,
    AsJson,
    CallId,
    Detach,
    Limit,
    ListsByDefault,
    OnlyCount,
    RunId,
    UsageError,
    read_duration,
    read_json,
    read_time,
    session_option,
)
from stepwell._cli.formatting import last_reply, state_of, tokens_of, tokens_of_run, version_of
from stepwell._cli.outcome import advise, conclude, exit_as, follow
from stepwell._cli.short_ids import whole_run_id
from stepwell._cli.terminal import as_json, note, show, show_json, show_list, show_table
from stepwell._client.connection import RECONNECT_SECONDS
from stepwell.errors import InvalidArgument, RunNotFound, Unavailable

app = typer.Typer(cls=ListsByDefault, help="List, follow and steer runs. With no command, lists them.")

_STOP_SECONDS = 5.0


@app.command("list")
def list_runs(
    session: Annotated[str | None, session_option("Only this session's runs.")] = None,
    state: Annotated[str | None, typer.Option("--state", metavar="STATE", help="Only runs in this state.")] = None,
    reason: Annotated[
        str | None, typer.Option("--reason", metavar="REASON", help="Only runs paused or failed for this reason.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's runs.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's runs.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs that have called this tool.")] = None,
    version: Annotated[
        str | None, typer.Option("--version", metavar="VERSION", help="Only runs on this version of their agent.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Only runs accepted since. {TIME_HELP}")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help=f"Only runs accepted before. {TIME_HELP}")] = None,
    count: OnlyCount = False,
    limit: Limit = 50,
    json: AsJson = False,
) -> None:
    """List, search or count runs, newest first."""
    filters: dict[str, Any] = {"session": session, "state": state, "reason": reason, "user": user, "agent": agent}
    filters |= {"tool": tool, "since": read_time("--since", since), "until": read_time("--until", until)}
    filters["version"] = version
    with Client() as client:
        if count:
            return show(str(client.count_runs(**filters)))
        return show_list(
            client.runs(**filters),
            {
                "RUN": lambda run: run.id,
                "AGENT": lambda run: run.agent,
                "STATE": state_of,
                "STEPS": lambda run: run.usage.steps,
                "TOKENS": lambda run: run.usage.total_tokens + run.child_tokens,
                "CREATED": lambda run: run.create_time,
                "SESSION": lambda run: run.session,
            },
            empty="No runs.",
            json=json,
            limit=limit,
        )


@app.command("show")
def show_run(id: RunId, json: AsJson = False) -> None:
    """Show a run's state, progress, and answer or error."""
    with Client() as client:
        handle = client.run(id)
        run = handle.get()
        if json:
            show_json(run)
            return
        facts = {
            "run": run.id,
            "agent": run.agent,
            "version": " > ".join([*(one.from_version for one in run.version_changes), run.agent_version]),
            "session": run.session,
            "user": run.user,
            "parent": run.parent_run_id,
            "state": state_of(run),
            "waits behind": run.blocked_by_run_id,
            "priority": run.priority,
            "trace": run.trace_id,
            "segment": run.segment,
            "attempt": run.attempt,
            "steps": str(run.usage.steps),
            "usage": tokens_of_run(run),
            "created": run.create_time,
            "updated": run.update_time,
            "starts": run.start_time,
            "deadline": run.deadline_time,
        }
        show_table(fact for fact in facts.items() if fact[1])
        if run.child_run_ids:
            show("\nChildren:")
            show_table((one.id, one.agent, state_of(one), tokens_of(one.usage)) for one in handle.children())
        if run.state is RunState.PAUSED:
            show(f"\n{advise(handle, run)}")
        elif run.error:
            show(f"\n{run.error.traceback.rstrip() or run.error.message}")
        elif run.output is not None:
            show(f"\n{last_reply(run.output) or as_json(run.output, indent=2)}")


@app.command()
def watch(
    id: RunId, json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False
) -> None:
    """Stream a run from its beginning until it stops. Exits as `stepwell run` does."""
    with Client() as client:
        handle = client.run(id)
        if not json:
            follow(handle)
        for event in handle.events():
            show(as_json(event))
        exit_as(handle.wait())


@app.command()
def wait(
    id: RunId,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Give up after this long, as 30s.")] = None,
    json: AsJson = False,
) -> None:
    """Wait until a run stops, and print its answer. Exits as `stepwell run` does."""
    seconds = read_duration("--timeout", timeout)
    with Client() as client:
        handle = client.run(id)
        conclude(handle, _wait_through_restart(handle, seconds), json=json)


def _wait_through_restart(handle: RunHandle, timeout: float | None) -> Run:
    """A new client gives up on a Stepwell that it has never reached, which here may only be restarting."""
    start, left, is_first = time.monotonic(), timeout, True
    patience = RECONNECT_SECONDS if timeout is None else min(timeout, RECONNECT_SECONDS)
    while True:
        try:
            return handle.wait(left)
        except Unavailable as error:
            if (spent := time.monotonic() - start) >= patience:
                raise
            if is_first:
                note(f"[{error}; trying again for up to {patience:g} s]")
            left, is_first = timeout and round(timeout - spent, 1), False


@app.command()
def resume(
    id: RunId,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="The answer to the run's question.")] = None,
    value: Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="An answer that is not text.")] = None,
    answers: Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="Answers by interrupt id.")] = None,
    detach: Detach = False,
    json: AsJson = False,
) -> None:
    """Continue a paused run. Streams the rest. Exits as `stepwell run` does."""
    given = [] if text is None else [text]
    given += [] if value is None else [read_json("--value", value)]
    if len(given) + (answers is not None) > 1:
        raise UsageError("give only one of TEXT, --value and --answers")
    by_id = None if answers is None else read_json("--answers", answers)
    if answers is not None and not isinstance(by_id, dict):
        raise InvalidArgument("""--answers must be an object, such as '{"INTERRUPT_ID": "yes"}'""")
    with Client() as client:
        handle = client.run(id)
        paused = handle.get()
        handle.resume(*given, answers=by_id)
        follow(handle, json=json, detach=detach, segment=paused.segment + 1)


@app.command()
def retry(id: RunId, detach: Detach = False, json: AsJson = False) -> None:
    """Continue a failed run from the step that failed. Streams the rest. Exits as `stepwell run` does."""
    with Client() as client:
        handle = client.run(id)
        failed = handle.get()
        handle.retry()
        follow(handle, json=json, detach=detach, segment=failed.segment + 1)


@app.command()
def batch(
    runs: Annotated[
        str, typer.Argument(metavar=JSON_SOURCE, help='A list of runs, such as [{"agent": "support", "input": {}}].')
    ],
    json: AsJson = False,
) -> None:
    """Queue many runs, and print their ids. If one is malformed, none is queued."""
    if not isinstance(members := read_json("the batch", runs), list):
        raise InvalidArgument("""the batch must be a list, such as '[{"agent": "support", "input": {}}]'""")
    with Client() as client:
        ids = [handle.id for handle in client.submit_batch(members)]
    show(as_json(ids) if json else "\n".join(ids))


@app.command()
def cancel(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="The runs' ids.")] = None,
    state: Annotated[
        list[str] | None,
        typer.Option("--state", metavar="STATE", help="In place of ids: queued, running or paused. Repeatable."),
    ] = None,
    session: Annotated[str | None, session_option("Only this session's runs.")] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Put the session back as it was before the run, and delete the run.")
    ] = False,
    json: AsJson = False,
) -> None:
    """End runs, by their ids or their states. What each has done so far is kept, unless it is rolled back."""
    if bool(ids) == bool(state):
        raise UsageError("give either the runs' ids or --state")
    ids = list(map(whole_run_id, ids or ()))
    with Client() as client:
        if len(ids) == 1 and session is None:
            _cancel_one(client.run(ids[0]), rollback, json)
        else:
            cancelled = client.cancel_runs(ids, states=state or (), session=session, rollback=rollback)
            show(as_json(cancelled) if json else "\n".join(cancelled) or "No runs.")


def _cancel_one(handle: RunHandle, rollback: bool, json: bool) -> None:
    run = handle.cancel(rollback=rollback)
    if rollback:
        show(as_json(run, indent=2) if json else f"Run {run.id} is rolled back, and deleted.")
    else:
        _report_stop(handle, run, json)


@app.command()
def delete(id: RunId) -> None:
    """Delete a run that has ended or is queued, with its trace. Its session keeps its state."""
    with Client() as client:
        client.run(id).delete()
    show(f"Run {id} is deleted.")


@app.command()
def pause(id: RunId, json: AsJson = False) -> None:
    """Pause a run at its next checkpoint."""
    with Client() as client:
        handle = client.run(id)
        _report_stop(handle, handle.pause(), json)


def _report_stop(handle: RunHandle, run: Run, json: bool) -> None:
    with contextlib.suppress(TimeoutError):
        run = handle.wait(_STOP_SECONDS)
    if json:
        show_json(run)
    elif run.state in (RunState.QUEUED, RunState.RUNNING):
        show(f"Run {run.id} is still {run.state}. The request is stored, and takes effect as soon as it can.")
    else:
        show(f"Run {run.id} is {state_of(run)}.")


@app.command()
def calls(id: RunId, json: AsJson = False) -> None:
    """List a run's tool calls, as the journal has them."""
    with Client() as client:
        show_list(
            client.run(id).calls(),
            {
                "CALL": lambda call: call.id,
                "TOOL": lambda call: call.tool,
                "EFFECT": lambda call: str(call.effect).lower(),
                "STATE": lambda call: call.state,
                "VERSION": version_of,
                "SETTLED BY": lambda call: call.settlement and (call.settlement.settled_by or "a person"),
                "ARGUMENTS": lambda call: as_json(call.arguments),
            },
            empty="No tool calls.",
            json=json,
        )


@app.command()
def settle(
    id: RunId,
    call: CallId,
    result: Annotated[str | None, typer.Option(metavar="TEXT", help="It took effect; tell the model this.")] = None,
    error: Annotated[str | None, typer.Option(metavar="TEXT", help="It did not; tell the model this.")] = None,
    run_again: Annotated[bool, typer.Option("--run-again", help="It did not take effect; run it.")] = False,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Who settles it, unless the credential says.")] = None,
    detach: Detach = False,
    json: AsJson = False,
) -> None:
    """Say what became of a call whose outcome is unknown. Streams the rest. Exits as `stepwell run` does."""
    if (result is not None) + (error is not None) + run_again != 1:
        raise UsageError("give exactly one of --result, --error and --run-again")
    with Client() as client:
        handle = client.run(id)
        paused = None
        # A call from outside a run has a journal, and no run.
        with contextlib.suppress(RunNotFound):
            paused = handle.get()
        settled = handle.settle(call, result=result, error=error, run_again=run_again, user=user)
        if paused:
            follow(handle, json=json, detach=detach, segment=paused.segment + 1)
        show(as_json(settled, indent=2) if json else "Settled. The call continues when its caller repeats it.")
