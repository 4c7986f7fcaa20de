"""`stepwell ring`."""

from typing import Annotated

import typer

from stepwell import Client
from stepwell._cli.arguments import AsJson
from stepwell._cli.terminal import show, show_json, show_list
from stepwell.errors import PermissionDenied


def ring(
    session: Annotated[str | None, typer.Option(metavar="ID", help="Also say who owns this session.")] = None,
    json: AsJson = False,
) -> None:
    """Show the live schedulers, and what each owns."""
    with Client() as client:
        found = client.ring(session)
    if found.members and not found.members[0].name:
        raise PermissionDenied("the ring is shared by all tenants, so it takes an operator's key")
    if json:
        show_json(found)
        return
    show_list(
        found.members,
        {
            "SCHEDULER": lambda member: member.name,
            "ADDRESS": lambda member: member.address,
            "STATE": lambda member: "draining" if member.draining else "kept" if member.kept else "serving",
            "PARTITIONS": lambda member: len(member.partitions),
            "RUNS": lambda member: member.runs,
            "AGENTS": lambda member: ", ".join(member.agents),
        },
        empty="No live schedulers.",
        json=False,
    )
    if session:
        show(f"\nSession {session} belongs to {found.session_owner or 'no scheduler'}.")
