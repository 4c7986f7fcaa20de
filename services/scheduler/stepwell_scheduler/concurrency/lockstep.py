"""Lets a chain, which is a coroutine, stand in for a generator: it runs only while its reader asks for an item.

The chain therefore stays in the reader's own task, thread and context, as the generator that it wraps would.
"""

import types
from collections.abc import AsyncGenerator, Coroutine, Generator
from dataclasses import dataclass
from typing import Any

from stepwell_scheduler.concurrency.blocking import step_blocking

_Chain = Coroutine[Any, Any, Any]


@dataclass(slots=True)
class Emit:
    """An item on its way from a chain to the chain's reader. Await it to hand the item over."""

    item: Any

    def __await__(self) -> Generator["Emit", None, None]:
        yield self


def iterate(chain: _Chain) -> Generator[Any, None, None]:
    try:
        while True:
            try:
                emitted = step_blocking(chain)
            except StopIteration:
                return
            yield emitted.item
    finally:
        chain.close()


async def aiterate(chain: _Chain) -> AsyncGenerator[Any, None]:
    try:
        while emitted := await _advance(chain):
            yield emitted.item
    finally:
        chain.close()


@types.coroutine
def _advance(chain: _Chain) -> Generator[Any, None, Emit | None]:
    """Run the chain to its next item, and pass what else it awaits on to the event loop."""
    try:
        awaited = chain.send(None)
        while not isinstance(awaited, Emit):
            try:
                yield awaited
            except BaseException as error:
                awaited = chain.throw(error)
            else:
                awaited = chain.send(None)
    except StopIteration:
        return None
    return awaited
