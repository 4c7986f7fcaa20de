"""`stepwell import`."""

import contextlib
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell._cli.terminal import note
from stepwell.errors import ConfigError, Unavailable

if TYPE_CHECKING:
    from stepwell._importing.databases import Database
    from stepwell._importing.transfer import Transfer


def import_source(
    source: Annotated[
        str, typer.Option("--from", metavar="URL|FILE", help="A postgresql:// URL, or a SQLite file. It is only read.")
    ],
    agent: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The threads' agent.", show_default="each one's graph_id, or the only agent"),
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Their tenant.", show_default="your own")] = None,
    attributes: Annotated[
        list[str] | None,
        typer.Option("--attribute", metavar="KEY", help="Make this key of the metadata an attribute. Repeatable."),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="How many threads to send at once.")] = 8,
    json: Annotated[bool, typer.Option("--json", help="Print each line of the result as JSON.")] = False,
) -> None:
    """Bring threads and a store from LangGraph's own savers. It is safe to run again."""
    import asyncio

    from stepwell._importing.databases import open_database
    from stepwell._importing.transfer import Transfer

    transfer = Transfer(tenant or "", agent or "", attributes or ())
    with contextlib.closing(open_database(source)) as database:
        try:
            is_complete = asyncio.run(_import(database, transfer, concurrency, json))
        except database.error as error:
            raise Unavailable(f"cannot read the source: {error}") from None
    if not is_complete:
        raise typer.Exit(1)


async def _import(database: "Database", transfer: "Transfer", concurrency: int, json: bool) -> bool:
    """The store goes first, so that a thread finds its items as soon as it can run."""
    from stepwell._cli.import_report import ImportReport
    from stepwell._importing.items import ItemReader
    from stepwell._importing.threads import ThreadReader

    items = ItemReader(database) if database.columns("store") else None
    threads = ThreadReader(database) if database.columns("checkpoints") else None
    if not (items or threads):
        raise ConfigError("the source has neither LangGraph's table `checkpoints` nor its table `store`")
    reports = []
    async with transfer:
        await transfer.check()
        if items:
            reports.append(report := ImportReport("item", items.count(), json))
            await transfer.send_items(items, report.add)
            report.finish()
            if items.expired:
                note(f"Items that had expired, and were left out: {items.expired:,}.")
            if items.has_index:
                note("warning: the store's vectors are not imported; set store.index, and run `stepwell store index`")
        if threads:
            reports.append(report := ImportReport("thread", threads.count(), json))
            await transfer.send_threads(threads, concurrency, report.add)
            report.finish()
    return all(report.is_complete for report in reports)
