"""The `stepwell` command. Every module here loads at start-up, so each imports what is slow inside its commands."""

import sys
from typing import Annotated

import typer

from stepwell._cli import (
    approvals,
    assistants,
    bench,
    budgets,
    check,
    crons,
    dev,
    importing,
    init,
    keys,
    replay,
    ring,
    run,
    runs,
    serve,
    sessions,
    store,
    tools,
    trace,
    usage,
    users,
    versions,
    webhooks,
)
from stepwell._cli.short_ids import join_checkpoint_numbers
from stepwell._cli.terminal import note, one_line
from stepwell.errors import StepwellError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    init.init,
    check.check,
    dev.dev,
    serve.serve,
    run.run,
    bench.bench,
    trace.trace,
    replay.replay,
    usage.usage,
    ring.ring,
    versions.versions,
):
    app.command()(command)
app.command("import")(importing.import_source)
app.add_typer(runs.app, name="runs")
app.add_typer(sessions.app, name="sessions")
app.add_typer(assistants.app, name="assistants")
app.add_typer(crons.app, name="crons")
app.add_typer(store.app, name="store")
app.add_typer(users.app, name="users")
app.add_typer(tools.app, name="tools")
app.add_typer(approvals.app, name="approvals")
app.add_typer(budgets.app, name="budgets")
app.add_typer(keys.app, name="keys")
app.add_typer(webhooks.app, name="webhooks")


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


def execute(words: list[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        return app(join_checkpoint_numbers(words) or ["--help"], prog_name="stepwell", standalone_mode=False) or 0
    except typer.TyperException as error:
        where = context.command_path if (context := getattr(error, "ctx", None)) else "stepwell"
        return _fail(f"{error.format_message().removesuffix('.')}; see `{where} --help`", error.exit_code)
    except UnicodeEncodeError as error:
        return _fail(f"{error.object!r:.80} is not {error.encoding} text; set the terminal and its locale to UTF-8")
    except (StepwellError, OSError) as error:
        return _fail(str(error))


def _fail(message: str, status: int = 1) -> int:
    note(f"error: {one_line(message)}")
    return status


def main() -> None:
    sys.exit(execute(sys.argv[1:]))
