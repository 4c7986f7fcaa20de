"""Makes LangGraph's `idle_timeout` read an IdleClock, which stops while a node waits for Stepwell."""

import asyncio
import functools
from typing import Any

from stepwell_scheduler.engine import compat
from stepwell_scheduler.policies.idle.clock import CLOCKS, CLOCKS_KEY, IdleClock
from stepwell_scheduler.policies.idle.policy import idle_clocks_paused

_MIN_SLEEP_SECONDS = 0.02


def instrument_idle_timeouts() -> None:
    compat.RUN_TIMED_TASK_TRY.wrap(_with_a_clock)
    compat.WAIT_FOR_IDLE_TIMEOUT.wrap(lambda _: _wait_for_idle_timeout)
    # A subgraph's checkpoints are Stepwell's work too.
    for hook in compat.LOAD_OR_SAVE_CHECKPOINT:
        hook.surround(lambda *_, **__: idle_clocks_paused())


def _with_a_clock(original: compat.Function) -> compat.Function:
    async def run_with_timeout(task: Any, config: Any, timeout: Any, *args: Any, **options: Any) -> Any:
        if timeout.idle_timeout_secs is None:
            return await original(task, config, timeout, *args, **options)
        token = CLOCKS.set(clocks := (*CLOCKS.get(), IdleClock()))
        try:
            config = compat.patch_configurable(config, {CLOCKS_KEY: clocks})
            return await original(task, config, timeout, *args, **options)
        finally:
            CLOCKS.reset(token)

    return run_with_timeout


async def _wait_for_idle_timeout(attempt: Any, seconds: float) -> None:
    clock = CLOCKS.get()[-1]
    clock.last_progress = functools.partial(compat.last_progress, attempt)
    while (left := seconds - clock.read()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(max(left, _MIN_SLEEP_SECONDS))
    raise TimeoutError
