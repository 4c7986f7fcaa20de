"""Lets an async stream of OpenAI's SDK end as soon as its reader drops it.

The stream and its generator refer to each other. Its call would hold its slot and its reservation until the collector
ran, and the run's next call could be waiting for those.
"""

import copy
from types import ModuleType

from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.sdks.on_import import on_import
from stepwell_scheduler.engine.sdks.transport import may_join


def instrument_openai() -> None:
    on_import("openai._streaming", _instrument)


def _instrument(module: ModuleType) -> None:
    def make(original: compat.Function) -> compat.Function:
        return lambda stream: original(copy.copy(stream) if may_join() else stream)

    compat.Hook(module.AsyncStream, "__stream__").wrap(make)
