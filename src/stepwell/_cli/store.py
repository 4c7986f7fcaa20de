"""`stepwell store`."""

import math
import time
from collections.abc import Callable
from typing import Annotated

import typer

from stepwell import Client, Item
from stepwell._cli.arguments import JSON_SOURCE, AsJson, UsageError, read_duration, read_object
from stepwell._cli.formatting import count, excerpt
from stepwell._cli.terminal import as_json, note, show, show_json, show_list

app = typer.Typer(help="Read, write, search and index the long-term store.", no_args_is_help=True)

Namespace = Annotated[str, typer.Argument(metavar="NAMESPACE", help="Its labels, joined by dots: memories.ann.")]
Prefix = Annotated[str, typer.Argument(metavar="[PREFIX]", help="Only this namespace, and those below it.")]
Key = Annotated[str, typer.Argument(metavar="KEY", help="The item's key.")]
Limit = Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many to list.")]
Offset = Annotated[int, typer.Option(min=0, metavar="N", help="How many to pass over first.")]

_REPORT_SECONDS = 2
_COLUMNS: dict[str, Callable[[Item], object]] = {
    "NAMESPACE": lambda item: ".".join(item.namespace),
    "KEY": lambda item: item.key,
    "UPDATED": lambda item: item.update_time,
    "VALUE": lambda item: excerpt(as_json(item.value)),
}
_SCORE: dict[str, Callable[[Item], object]] = {
    "SCORE": lambda item: None if item.score is None else f"{item.score:.3f}"
}


@app.command("put")
def put_item(
    namespace: Namespace,
    key: Key,
    value: Annotated[str, typer.Argument(metavar=JSON_SOURCE, help="The item's value, a JSON object.")],
    index: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Embed this part of the value. Repeatable.")
    ] = None,
    no_index: Annotated[bool, typer.Option("--no-index", help="Embed none of it.")] = False,
    lifetime: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Such as 30d, or forever.", show_default="store.ttl's")
    ] = None,
) -> None:
    """Store an item, in place of any with this key."""
    if index and no_index:
        raise UsageError("give --index or --no-index, not both")
    seconds = math.inf if lifetime == "forever" else read_duration("--lifetime", lifetime)
    given = read_object("the value", value)
    with Client() as client:
        client.put_item(_labels(namespace), key, given, index=False if no_index else index or None, lifetime=seconds)


@app.command("get")
def get_item(namespace: Namespace, key: Key, json: AsJson = False) -> None:
    """Print an item's value. This does not start its lifetime again."""
    with Client() as client:
        item = client.get_item(_labels(namespace), key, refresh_ttl=False)
    if item is None:
        note(f"error: {namespace} has no item {key!r}")
        raise typer.Exit(1)
    show_json(item if json else item.value)


@app.command("delete")
def delete_item(namespace: Namespace, key: Key) -> None:
    """Delete an item, if it exists."""
    with Client() as client:
        client.delete_item(_labels(namespace), key)


@app.command("search")
def search_items(
    prefix: Prefix = "",
    query: Annotated[str | None, typer.Option(metavar="TEXT", help="Rank the items by similarity to this.")] = None,
    filter: Annotated[str, typer.Option(metavar=JSON_SOURCE, help="Fields that a value must have.")] = "{}",
    limit: Limit = 10,
    offset: Offset = 0,
    json: AsJson = False,
) -> None:
    """List items. This does not start their lifetimes again."""
    wanted = read_object("--filter", filter)
    with Client() as client:
        found = client.search_items(
            _labels(prefix), query=query, filter=wanted, limit=limit, offset=offset, refresh_ttl=False
        )
    show_list(found, _SCORE | _COLUMNS if query else _COLUMNS, empty="No items.", json=json)


@app.command("namespaces")
def list_namespaces(
    prefix: Prefix = "",
    max_depth: Annotated[int | None, typer.Option(min=1, metavar="N", help="Cut each to this many labels.")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
    json: AsJson = False,
) -> None:
    """List the namespaces that hold an item."""
    with Client() as client:
        found = client.item_namespaces(_labels(prefix), max_depth=max_depth, limit=limit, offset=offset)
    show_list(found, {"NAMESPACE": ".".join}, empty="No namespaces.", json=json)


@app.command("index")
def index_items(
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="For an operator: whose items.", show_default="your own")
    ] = None,
) -> None:
    """Embed the items that were stored without today's store.index. After an interruption, run it again."""
    indexed = failed = 0
    reported_at = -math.inf
    with Client() as client:
        for progress in client.index_items(tenant=tenant):
            indexed, failed = progress.indexed, failed + len(progress.failures)
            for failure in progress.failures:
                note(f"error: {'.'.join(failure.namespace)} {failure.key!r}: {failure.error}")
            if indexed + failed < progress.total and time.monotonic() > reported_at + _REPORT_SECONDS:
                note(f"{indexed:,} of {count(progress.total, 'item')} so far.")
                reported_at = time.monotonic()
    show(f"Indexed {count(indexed, 'item')}." + (f" Could not index {failed:,}." if failed else ""))
    if failed:
        raise typer.Exit(1)


def _labels(namespace: str) -> list[str]:
    return namespace.split(".") if namespace else []
