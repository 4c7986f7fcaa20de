"""Gives each asyncio task that a node starts a strand of its own."""

import asyncio
import contextvars
from typing import Any

from stepwell_scheduler.calls.strands import STRAND, new_strand
from stepwell_scheduler.engine import compat


def instrument_tasks() -> None:
    """This covers the loops that a node makes, as with `asyncio.run`. The graphs' own loop has a task factory."""
    compat.Hook(asyncio.BaseEventLoop, "create_task").wrap(_wrap_create_task)


def context_of_new_task() -> contextvars.Context:
    context = contextvars.copy_context()
    if strand := new_strand():
        context.run(STRAND.set, strand)
    return context


def _wrap_create_task(original: compat.Function) -> compat.Function:
    def create_task(loop: Any, *args: Any, **options: Any) -> Any:
        if STRAND.get() and options.get("context") is None and loop.get_task_factory() is None:
            options["context"] = context_of_new_task()
        return original(loop, *args, **options)

    return create_task
