"""`stepwell users`."""

from typing import Annotated

import typer

from stepwell import Client
from stepwell._cli.arguments import AsJson
from stepwell._cli.formatting import count
from stepwell._cli.terminal import as_json, command, note, one_line, show, show_json

app = typer.Typer(help="Export or erase all that Stepwell holds about one user.")

User = Annotated[str, typer.Argument(metavar="USER", help="The user's id.")]
Shared = Annotated[
    bool,
    typer.Option("--shared", help="Also others' sessions in which the user ran, and any namespace with its id."),
]


@app.command()
def export(user: User, shared: Shared = False) -> None:
    """Print a user's data as JSON. It has sessions, tool calls, store items, keys, budget and usage."""
    with Client() as client:
        show_json(document := client.export_user(user, shared=shared))
    if not shared and (document["shared_namespaces"] or document["runs_in_shared_sessions"]):
        note("[The export names sessions or namespaces that may also be someone else's. `--shared` adds them.]")


@app.command()
def erase(user: User, shared: Shared = False, json: AsJson = False) -> None:
    """Cancel a user's runs, and delete its data. This cannot be undone. It exits with 3 if it leaves shared data."""
    with Client() as client:
        erased = client.erase_user(user, shared=shared)
    counts = {
        "session": erased.sessions,
        "direct call": erased.direct_calls,
        "store item": erased.store_items,
        "key": erased.keys,
        "assistant": erased.assistants,
        "cron": erased.crons,
    }
    summary = ", ".join(count(number, noun) for noun, number in counts.items())
    show(as_json(erased, indent=2) if json else f"Erased user {one_line(user)}: {summary}.")
    left = [f"session {as_json(id)}" for id in erased.shared_session_ids]
    left += [f"namespace {as_json(labels)}" for labels in erased.shared_namespaces]
    if left:
        listed = "".join(f"  {one}\n" for one in left)
        note(
            f"These have the user's data, or its id, and were left since they may also be someone else's:\n{listed}"
            f"To erase them too:\n  {command('users', 'erase', user, '--shared')}"
        )
        raise typer.Exit(3)
