"""`stepwell keys`."""

import dataclasses
from collections.abc import Callable
from typing import Annotated

import typer

from stepwell import ApiKey, Client
from stepwell._cli.arguments import AsJson, ListsByDefault, read_duration
from stepwell._cli.terminal import note, show, show_item, show_json, show_list

app = typer.Typer(cls=ListsByDefault, help="Make, list and revoke API keys. With no command, lists them.")

_COLUMNS: dict[str, Callable[[ApiKey], object]] = {
    "KEY": lambda key: key.id,
    "NAME": lambda key: key.name,
    "TENANT": lambda key: key.tenant,
    "ROLE": lambda key: str(key.role).lower(),
    "USER": lambda key: key.user,
    "CREATED": lambda key: key.create_time,
    "EXPIRES": lambda key: key.expire_time,
    "REVOKED": lambda key: key.revoke_time,
}


@app.command("create")
def create_key(
    role: Annotated[
        str, typer.Option("--role", metavar="ROLE", help="caller, approver, admin or operator.")
    ] = "caller",
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Its user. A caller then reaches only that user's things.")
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="For an operator: its tenant.", show_default="your own")
    ] = None,
    name: Annotated[str, typer.Option(metavar="TEXT", help="What it is for.")] = "",
    lifetime: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Such as 90d.", show_default="for ever")
    ] = None,
    json: AsJson = False,
) -> None:
    """Make a key, and print it. It cannot be read again."""
    seconds = read_duration("--lifetime", lifetime)
    with Client() as client:
        secret, key = client.create_key(role=role, user=user, tenant=tenant, name=name, lifetime=seconds)
    if json:
        show_json({**dataclasses.asdict(key), "secret": secret})
    else:
        note(f"Made the {str(key.role).lower()} key {key.id} for the tenant {key.tenant}. It is shown only once.")
        show(secret)


@app.command("list")
def list_keys(
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="For an operator: only this tenant's.")] = None,
    json: AsJson = False,
) -> None:
    """List keys, oldest first."""
    with Client() as client:
        show_list(
            client.api_keys(tenant=tenant), _COLUMNS, empty="No keys. `stepwell keys create` makes one.", json=json
        )


@app.command("revoke")
def revoke_key(id: Annotated[str, typer.Argument(metavar="KEY", help="The key's id.")], json: AsJson = False) -> None:
    """End a key, everywhere within 5 seconds."""
    with Client() as client:
        key = client.revoke_key(id)
    show_item(key, _COLUMNS, json=json)
