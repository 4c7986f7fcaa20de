"""`stepwell dev`."""

from pathlib import Path
from typing import Annotated

import typer

from stepwell._cli.arguments import ConfigFile


def dev(
    config: ConfigFile = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The gRPC port for clients; 0 picks a free one.")
    ] = 50051,
    http_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The HTTP port; 0 picks a free one.")
    ] = 8123,
    data_dir: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the data, and for dev.json.")] = Path(
        ".stepwell"
    ),
    schedulers: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="How many schedulers to run.")] = 1,
    redis_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A Redis to use, in place of starting one.")
    ] = None,
    database_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A database to use, in place of SQLite in the data folder.")
    ] = None,
    no_reload: Annotated[
        bool, typer.Option("--no-reload", help="Ignore edits of the project's code, config and .env.")
    ] = False,
) -> None:
    """Run the four services on this machine, with Redis and SQLite. It serves each edit, and restarts what dies."""
    from stepwell._dev.launch import Options, launch

    launch(Options(config, port, http_port, data_dir, schedulers, redis_url, database_url, reload=not no_reload))
