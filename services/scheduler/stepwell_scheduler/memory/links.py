from collections.abc import Mapping
from typing import Any

from stepwell._config import Settings
from stepwell_scheduler.agents import Agent
from stepwell_scheduler.calls.call import ModelCall, Next


async def compact(call: ModelCall, next: Next) -> Any:
    return await next()


def prepare(settings: Settings, agents: Mapping[str, Agent]) -> None:
    pass
