"""`stepwell approvals`."""

from typing import Annotated, Any

import typer

from stepwell import Client, RunHandle, ToolCall, ToolCallState
from stepwell._cli.arguments import JSON_SOURCE, AsJson, Limit, ListsByDefault, RunId, read_object
from stepwell._cli.formatting import count, version_of
from stepwell._cli.terminal import as_json, command, note, show, show_json, show_list
from stepwell.errors import CallNotOpen, InvalidArgument

app = typer.Typer(cls=ListsByDefault, help="List and decide calls that await approval. With no command, lists them.")

OptionalCall = Annotated[
    str | None, typer.Argument(metavar="[CALL]", help="The call's id, if the run has several waiting.")
]
Comment = Annotated[str, typer.Option(metavar="TEXT", help="Recorded. The model reads it with a rejection.")]
Decider = Annotated[str | None, typer.Option(metavar="ID", help="Who decides.")]


@app.command("list")
def list_approvals(limit: Limit = 50, json: AsJson = False) -> None:
    """List the calls that await approval, oldest first."""
    columns: dict[str, Any] = {
        "RUN": lambda call: call.run_id,
        "CALL": lambda call: call.id,
        "AGENT": lambda call: call.approval.agent,
        "USER": lambda call: call.approval.user,
        "ASKED": lambda call: call.create_time,
        "EXPIRES": lambda call: call.approval.expire_time,
        "VERSION": version_of,
        "TOOL": lambda call: call.tool,
        "ARGUMENTS": lambda call: as_json(call.arguments),
    }
    with Client() as client:
        show_list(client.approvals(), columns, empty="No call awaits approval.", json=json, limit=limit, first="oldest")


@app.command()
def approve(
    id: RunId,
    call: OptionalCall = None,
    arguments: Annotated[
        str | None, typer.Option(metavar=JSON_SOURCE, help="Arguments to use in place of the model's.")
    ] = None,
    comment: Comment = "",
    user: Decider = None,
    json: AsJson = False,
) -> None:
    """Let a call run. Its run continues once none of its calls awaits approval."""
    edited = None if arguments is None else read_object("--arguments", arguments)
    with Client() as client:
        handle = client.run(id)
        decided = handle.approve(call or _only_waiting(handle), arguments=edited, comment=comment, user=user)
        _report(
            handle,
            decided,
            f"Approved {decided.tool} {as_json(decided.arguments if edited is None else edited)}.",
            json,
        )


@app.command()
def reject(
    id: RunId, call: OptionalCall = None, comment: Comment = "", user: Decider = None, json: AsJson = False
) -> None:
    """Refuse a call. The model is told, and its run continues."""
    with Client() as client:
        handle = client.run(id)
        decided = handle.reject(call or _only_waiting(handle), comment=comment, user=user)
        _report(handle, decided, f"Rejected {decided.tool} {as_json(decided.arguments)}.", json)


def _waiting(handle: RunHandle) -> list[ToolCall]:
    return [call for call in handle.calls() if call.state is ToolCallState.AWAITING_APPROVAL]


def _only_waiting(handle: RunHandle) -> str:
    match _waiting(handle):
        case []:
            raise CallNotOpen(f"no call of run {handle.id} awaits approval; `stepwell approvals` lists those that do")
        case [call]:
            return call.id
        case calls:
            choices = ", ".join(f"{call.id} ({call.tool})" for call in calls)
            raise InvalidArgument(f"{len(calls)} calls of run {handle.id} await approval; name one of: {choices}")


def _report(handle: RunHandle, decided: ToolCall, summary: str, json: bool) -> None:
    if json:
        show_json(decided)
        return
    show(summary)
    if decided.approval and decided.approval.changed_version:
        note(f"The agent's code has changed: the call was {version_of(decided)}.")
    if decided.approval and not decided.approval.agent:
        note("The call continues when its caller repeats it, with the same request id.")
    elif others := _waiting(handle):
        note(f"The run waits for {count(len(others), 'more decision')}.")
    else:
        note(f"The run continues. To follow it:\n  {command('runs', 'watch', handle.id)}")
