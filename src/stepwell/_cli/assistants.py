"""`stepwell assistants`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from stepwell import Assistant, Client
from stepwell._cli.arguments import JSON_SOURCE, AsJson, Limit, ListsByDefault, OnlyCount, read_object
from stepwell._cli.terminal import as_json, command, note, show, show_json, show_list, show_table

app = typer.Typer(cls=ListsByDefault, help="Keep named configurations of agents. With no command, lists them.")

AssistantId = Annotated[str, typer.Argument(metavar="ASSISTANT", help="The assistant's id.")]
Name = Annotated[str | None, typer.Option(metavar="TEXT", help="What it is called.")]
Description = Annotated[str | None, typer.Option(metavar="TEXT", help="What it is for.")]
Context = Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="The graph's runtime context.")]
RunConfig = Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="LangGraph's config: tags, recursion_limit.")]
Metadata = Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="What it can be found by.")]

_COLUMNS: dict[str, Callable[[Assistant], object]] = {
    "ASSISTANT": lambda one: one.id,
    "NAME": lambda one: one.name,
    "AGENT": lambda one: one.agent,
    "VERSION": lambda one: "system" if one.system else one.version,
    "USER": lambda one: one.user,
    "UPDATED": lambda one: None if one.system else one.update_time,
}


@app.command("list")
def list_assistants(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="Only those with this in their name.")] = None,
    metadata: Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="Only those with this metadata.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this owner's.")] = None,
    limit: Limit = 50,
    count: OnlyCount = False,
    json: AsJson = False,
) -> None:
    """List assistants, by name."""
    wanted: dict[str, Any] = {"agent": agent, "name": name, "metadata": _object("--metadata", metadata), "user": user}
    with Client() as client:
        if count:
            show(str(client.count_assistants(**wanted)))
        else:
            show_list(
                client.assistants(**wanted), _COLUMNS, empty="No assistants.", json=json, limit=limit, first="first"
            )


@app.command()
def create(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The agent that it configures.")],
    name: Name = None,
    description: Description = None,
    context: Context = None,
    run_config: RunConfig = None,
    metadata: Metadata = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Its owner.", show_default="none")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="UUID", help="Its id.", show_default="a new one")] = None,
    json: AsJson = False,
) -> None:
    """Make an assistant, and print its id."""
    parts = _parts(context, run_config, metadata)
    with Client() as client:
        made = client.create_assistant(agent, name=name, description=description, user=user, id=id, **parts)
    if json:
        show_json(made)
    else:
        note(f"To run it: {command('run', made.id, 'Hello')}")
        show(made.id)


@app.command("show")
def show_assistant(id: AssistantId, json: AsJson = False) -> None:
    """Show an assistant's current version."""
    with Client() as client:
        _show(client.assistant(id), json)


@app.command()
def update(
    id: AssistantId,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="The agent that it configures.")] = None,
    name: Name = None,
    description: Description = None,
    context: Context = None,
    run_config: RunConfig = None,
    metadata: Metadata = None,
    json: AsJson = False,
) -> None:
    """Make a new version. Metadata is merged key by key, and each other part that is given is replaced."""
    parts = _parts(context, run_config, metadata)
    with Client() as client:
        _show(client.update_assistant(id, agent=agent, name=name, description=description, **parts), json)


@app.command()
def versions(id: AssistantId, limit: Limit = 50, json: AsJson = False) -> None:
    """List an assistant's versions, newest first."""
    columns = {name: _COLUMNS[name] for name in ("VERSION", "NAME", "AGENT")} | {"MADE": _COLUMNS["UPDATED"]}
    with Client() as client:
        show_list(client.assistant_versions(id), columns, empty="No versions.", json=json, limit=limit)


@app.command("set-version")
def set_version(
    id: AssistantId,
    version: Annotated[int, typer.Argument(metavar="VERSION", help="The version's number.")],
    json: AsJson = False,
) -> None:
    """Make one of an assistant's versions the current one."""
    with Client() as client:
        _show(client.set_assistant_version(id, version), json)


@app.command()
def delete(
    id: AssistantId,
    sessions: Annotated[bool, typer.Option("--sessions", help="Also each session whose latest run named it.")] = False,
) -> None:
    """Delete an assistant with its versions. This cannot be undone."""
    with Client() as client:
        client.delete_assistant(id, delete_sessions=sessions)
    note(f"Deleted assistant {id}.")


def _object(option: str, given: str | None) -> dict[str, Any] | None:
    return None if given is None else read_object(option, given)


def _parts(context: str | None, run_config: str | None, metadata: str | None) -> dict[str, Any]:
    return {
        "context": _object("--context", context),
        "config": _object("--run-config", run_config),
        "metadata": _object("--metadata", metadata),
    }


def _show(assistant: Assistant, json: bool) -> None:
    if json:
        show_json(assistant)
    else:
        rows = [(name.lower(), read(assistant)) for name, read in _COLUMNS.items()]
        objects = [(part, as_json(getattr(assistant, part))) for part in ("context", "config", "metadata")]
        show_table([*rows, ("description", assistant.description), *objects])
