"""A call waits for Stepwell from its chain's first link to its last, so no link between them needs to know of this."""

import contextlib
from typing import Any

from stepwell_scheduler.calls.call import CURRENT_CALL, Call
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.policies.idle.clock import CLOCKS, CLOCKS_KEY, IdleClock
from stepwell_scheduler.policies.policy import Links, Policy


class PauseIdleClocks(Policy):
    """Stops the idle clocks of the nodes around a call. It is the first link of a chain."""

    def links(self) -> Links:
        return Links(model=_pause, tool=_pause, child=_pause)


class ResumeIdleClocks(Policy):
    """Starts the clocks again. It is the last link, after which the time is the model's or the tool's."""

    def links(self) -> Links:
        return Links(model=resume_idle_clocks, tool=resume_idle_clocks)


async def _pause(call: Call, next: Next) -> Any:
    if not (clocks := _clocks_of(call)):
        return await next()
    with contextlib.ExitStack() as stack:
        for clock in clocks:
            stack.enter_context(clock.waiting(call, call.enclosing()))
        return await next()


async def resume_idle_clocks(call: Call, next: Next) -> Any:
    if not (clocks := _clocks_of(call)):
        return await next()
    with contextlib.ExitStack() as stack:
        for clock in clocks:
            stack.enter_context(clock.working(call))
        return await next()


def idle_clocks_paused() -> contextlib.AbstractContextManager[object]:
    """Give the context for a wait for Stepwell that is part of no call."""
    if not CLOCKS.get():
        return contextlib.nullcontext()
    stack, parent = contextlib.ExitStack(), CURRENT_CALL.get()
    for clock in CLOCKS.get():
        stack.enter_context(clock.waiting(stack, [parent, *parent.enclosing()] if parent else []))
    return stack


def _clocks_of(call: Call) -> tuple[IdleClock, ...]:
    return CLOCKS.get() or call.site.configurable.get(CLOCKS_KEY, ())
