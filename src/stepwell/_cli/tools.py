"""`stepwell tools`."""

import shlex
import sys
import textwrap
import uuid
from typing import Annotated, Any

import typer

from stepwell import Client
from stepwell._cli.arguments import (
    JSON_SOURCE,
    AsJson,
    CallId,
    ListsByDefault,
    Priority,
    RunId,
    Secrets,
    read_object,
    read_secrets,
)
from stepwell._cli.outcome import next_steps_for, waits_for_a_person
from stepwell._cli.terminal import note, one_line, show, show_json, show_list

app = typer.Typer(cls=ListsByDefault, help="List, call and register hosted tools. With no command, lists them.")

ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")]


@app.command("list")
def list_tools(json: AsJson = False) -> None:
    """List the hosted tools that you may call. --json adds their schemas."""
    with Client() as client:
        show_list(
            client.tools(),
            {
                "TOOL": lambda tool: tool.name,
                "EFFECT": lambda tool: str(tool.effect).lower(),
                "SOURCE": lambda tool: tool.source,
                "ARGUMENTS": lambda tool: _parameters(tool.input_schema),
                "DESCRIPTION": lambda tool: textwrap.shorten(tool.description, 80, placeholder="..."),
            },
            empty="No hosted tools. `stepwell check` lists those that the graphs define.",
            json=json,
        )


def _parameters(schema: dict[str, Any]) -> str:
    return " ".join(
        name if name in schema.get("required", ()) else f"[{name}]" for name in schema.get("properties", ())
    )


@app.command()
def call(
    name: ToolName,
    arguments: Annotated[str, typer.Argument(metavar=f"[{JSON_SOURCE}]", help="The arguments.")] = "{}",
    user: Annotated[str | None, typer.Option(metavar="ID", help="Whose call it is.")] = None,
    priority: Priority = 0,
    request_id: Annotated[str | None, typer.Option(metavar="ID", help="The same id gives the same call.")] = None,
    secret: Secrets = None,
    json: AsJson = False,
) -> None:
    """Call a hosted tool under its policy. Exits with 0 if it works, 3 if it waits for a person, and 1 otherwise."""
    request_id = request_id or str(uuid.uuid4())
    values, secrets = read_object("the arguments", arguments), read_secrets(secret)
    with Client() as client:
        reply = client.call_tool(name, values, user=user, priority=priority, request_id=request_id, secrets=secrets)
    if json:
        show_json(reply)
    elif not reply.is_error:
        show(reply.text)
    if not reply.is_error:
        return
    if reply.call and waits_for_a_person(reply.call):
        steps = next_steps_for(reply.call)
        note(f"{reply.text}\n{steps}\nThen repeat this call with --request-id {shlex.quote(request_id)}")
        raise typer.Exit(3)
    note(f"error: {one_line(reply.text).removeprefix('Error: ')}")
    raise typer.Exit(1)


@app.command()
def register(
    name: ToolName,
    definition: Annotated[str, typer.Argument(metavar=JSON_SOURCE, help="The keys of a [tools.NAME] table.")],
    json: AsJson = False,
) -> None:
    """Store an HTTP or provider tool, or replace it."""
    with Client() as client:
        tool = client.register_tool(name, read_object("the definition", definition))
    if json:
        show_json(tool)
    else:
        show(f"Registered {tool.name}, with the effect {str(tool.effect).lower()}.")


@app.command()
def unregister(name: ToolName) -> None:
    """Remove a registered tool."""
    with Client() as client:
        client.unregister_tool(name)
    show(f"No tool is registered as {name} now.")


@app.command()
def result(id: RunId, call: CallId) -> None:
    """Print the whole of a result of which the model got an excerpt."""
    with Client() as client:
        text = client.run(id).tool_result(call)
    if sys.stdout.isatty():
        show(text)
    else:
        sys.stdout.write(text)
