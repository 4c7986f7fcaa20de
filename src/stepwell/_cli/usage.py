"""`stepwell usage`."""

import csv
import dataclasses
import io
import re
from typing import Annotated

import typer

from stepwell import Client, UsageRow
from stepwell._cli.arguments import AsJson, UsageError, read_day, session_option
from stepwell._cli.formatting import count
from stepwell._cli.terminal import escape_controls, note, show, show_json, show_table

_TIME = "Such as 7d for seven days ago, or 2030-05-17."
_COUNTERS = [field.name for field in dataclasses.fields(UsageRow) if field.type is not str]
_HEADINGS = {
    "model_calls": "MODEL CALLS",
    "tool_calls": "TOOL CALLS",
    "input_tokens": "INPUT",
    "cached_tokens": "CACHED",
    "output_tokens": "OUTPUT",
    "total_tokens": "TOKENS",
}
# What a spreadsheet could take for a formula, a number, a date or a truth value, and the mark that prevents it.
_NOT_PLAIN_TEXT = re.compile(
    r"[\W\d]|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\s./-]*\d", re.IGNORECASE
)


def usage(
    by: Annotated[
        str, typer.Option(metavar="KEY,...", help="Any of day, tenant, user, agent, session, run, model and tool.")
    ] = "agent,model",
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"The first day to count, in UTC. {_TIME}")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help=f"The last day to count. {_TIME}")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent.")] = None,
    session: Annotated[str | None, session_option("Only this session.")] = None,
    json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
) -> None:
    """Show the tokens and the money that runs have used."""
    if json and as_csv:
        raise UsageError("--json and --csv are two forms of the same result; choose one")
    keys = list(dict.fromkeys(by.lower().replace(",", " ").split()))
    first, last = read_day("--since", since), read_day("--until", until)
    with Client() as client:
        rows = list(client.usage(keys, since=first, until=last, user=user, agent=agent, session=session))
    if json:
        show_json([{name: getattr(row, name) for name in (*keys, *_COUNTERS)} for row in rows])
    elif as_csv:
        _show_csv(keys, rows)
    elif rows:
        _show_totals(keys, rows)
    else:
        note("No usage.")


def _show_csv(keys: list[str], rows: list[UsageRow]) -> None:
    text = io.StringIO()
    # Every text is quoted, since a spreadsheet may also split at a semicolon.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([*keys, *_COUNTERS])
    for row in rows:
        texts = (row.day if key == "day" else _as_text(getattr(row, key)) for key in keys)
        writer.writerow([*texts, *(getattr(row, name) for name in _COUNTERS)])
    show(text.getvalue(), end="")


def _as_text(value: str) -> str:
    value = escape_controls(value)
    return f"'{value}" if _NOT_PLAIN_TEXT.match(value) else value


def _show_totals(keys: list[str], rows: list[UsageRow]) -> None:
    def figures(some: list[UsageRow]) -> list[str]:
        counts = (f"{sum(getattr(row, name) for row in some):,}" for name in _HEADINGS)
        return [*counts, f"{sum(row.usd for row in some):,.4f}"]

    table = [[*(getattr(row, key) for key in keys), *figures([row])] for row in rows]
    total = [["total", *" " * (len(keys) - 1), *figures(rows)]] if len(rows) > 1 else []
    show_table([[*map(str.upper, keys), *_HEADINGS.values(), "USD"], *table, *total])
    if estimated := sum(row.estimated_calls for row in rows):
        note(f"The tokens of {count(estimated, 'model call')} are estimates.")
    if unpriced := sum(row.unpriced_calls for row in rows):
        note(f"USD leaves out {count(unpriced, 'model call')} with no known price; add the model to [prices].")
