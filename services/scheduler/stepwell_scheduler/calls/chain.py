"""A chain: the links that a call passes, in order, on its way to a model, a tool or a child run."""

import functools
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from stepwell_scheduler.calls.call import Call, ChildCall, StoreCall
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall

C = TypeVar("C", bound=Call)

Next = Callable[[], Awaitable[Any]]
"""Runs the rest of the chain, and gives its result. A link may await it once, several times or never."""
Link = Callable[[C, Next], Awaitable[Any]]
"""A link is written once, as a coroutine. For a sync caller it is driven by hand, so it must await only `next`, and
what `concurrency` offers for that: `wait` and `Bridge.call`."""


class Detached(Exception):
    """Raised by a link for a call that belongs to no run, which then passes no other link."""


class Chain(Generic[C]):
    """A fixed sequence of links, outermost first."""

    def __init__(self, links: Iterable[Link[C]] = ()) -> None:
        self.links = tuple(links)

    async def run(self, call: C, last: Next) -> Any:
        """Pass a call through the links. `last` makes the call itself."""
        first = last
        for link in reversed(self.links):
            first = functools.partial(link, call, first)
        try:
            return await first()
        except Detached:
            call.detached = True
        return await last()


class Chains(NamedTuple):
    """One agent's chains, with one for each kind of call."""

    model: Chain[ModelCall]
    internal: Chain[ModelCall]
    """This is for a model call that Stepwell makes itself, such as a request for a summary."""
    tool: Chain[ToolCall]
    child: Chain[ChildCall]
    store: Chain[StoreCall]
