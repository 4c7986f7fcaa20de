"""Prints text such that a model or a user cannot drive the terminal with it.

Results go to standard output, and everything else to standard error.
"""

import dataclasses
import itertools
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar

from rich.cells import cell_len

T = TypeVar("T")

# Control characters but for tab and newline, the marks that reorder text, and what UTF-8 cannot encode.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(text.split())


def show(text: str, end: str = "\n") -> None:
    print(escape_controls(text), end=end, flush=True)


def note(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)


def command(*words: str) -> str:
    """Return a command line that reaches the same Stepwell when it is pasted into a shell."""
    address = os.environ.get("STEPWELL_ADDRESS")
    return (f"STEPWELL_ADDRESS={shlex.quote(address)} " if address else "") + shlex.join(["stepwell", *words])


def as_json(value: Any, indent: int | None = None) -> str:
    text = json.dumps(value, default=_plain, ensure_ascii=False, indent=indent)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def show_json(value: Any) -> None:
    show(as_json(value, indent=2))


def show_table(rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Nothing is cut or wrapped, so that an id can be copied, and each row is one line."""
    table = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        show("  ".join(text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return "-" if value in ("", None) else escape_controls(str(value)).replace("\n", "\\n").replace("\t", "\\t")


def show_list(
    items: Iterable[T],
    columns: dict[str, Callable[[T], object]],
    *,
    empty: str,
    json: bool,
    limit: int = 0,
    first: str = "newest",
) -> None:
    found = list(itertools.islice(items, limit + 1 if limit else None))
    shown = found[: limit or None]
    if json:
        show_json(shown)
    elif shown:
        show_table([list(columns), *([read(item) for read in columns.values()] for item in shown)])
    else:
        note(empty)
    if len(found) > len(shown):
        note(f"These are the {first} {limit}; --limit 0 lists all.")


def show_item(item: T, columns: dict[str, Callable[[T], object]], *, json: bool) -> None:
    """Print one item as its row of a list, or as a JSON object."""
    if json:
        show_json(item)
    else:
        show_list([item], columns, empty="", json=False)
