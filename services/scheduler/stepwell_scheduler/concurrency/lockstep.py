"""Lets a chain, which is a coroutine, stand in for a generator: it runs only while its reader asks for an item.

The chain therefore stays in the reader's own task, thread and context, as the generator that it wraps would.
"""

import types
from collections.abc import AsyncGenerator, Coroutine, Generator
from dataclasses import dataclass
from typing import Any

from stepwell_scheduler.concurrency.bridge import step_blocking

Chain = Coroutine[Any, Any, Any]


@dataclass(slots=True)
class Emit:
    """Await it to hand an item to the reader."""

    item: Any

    def __await__(self) -> Generator["Emit", None, None]:
        yield self


def iterate(chain: Chain) -> Generator[Any, None, None]:
    try:
        while True:
            try:
                emitted = step_blocking(chain)
            except StopIteration:
                return
            yield emitted.item
    finally:
        chain.close()


async def aiterate(chain: Chain) -> AsyncGenerator[Any, None]:
    try:
        while emitted := await _advance(chain):
            yield emitted.item
    finally:
        chain.close()


@types.coroutine
def _advance(chain: Chain) -> Generator[Any, None, Emit | None]:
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
