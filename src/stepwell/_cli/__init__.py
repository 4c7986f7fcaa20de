"""The `stepwell` command. Every module here loads at start-up, so each imports what is slow inside its commands."""

import sys
from typing import Annotated

import typer

from stepwell._cli.dev import dev
from stepwell._cli.init import init
from stepwell._cli.serve import serve
from stepwell._cli.terminal import note, one_line
from stepwell.errors import StepwellError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(init)
app.command()(dev)
app.command()(serve)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("stepwell", version("stepwell"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run LangGraph agents durably. To begin: `stepwell init`, then `stepwell dev`, then `stepwell run`."""


def main() -> None:
    try:
        app(prog_name="stepwell")
    except (StepwellError, TimeoutError) as error:
        note(f"error: {one_line(str(error))}")
        sys.exit(1)
