from collections.abc import Mapping
from typing import Any

from stepwell._config import Settings
from stepwell_scheduler.agents import Agent
from stepwell_scheduler.calls.call import ModelCall, Next, ToolCall
from stepwell_scheduler.runs.scope import Scope


async def guard_input(scope: Scope, input: Any) -> Any:
    return input


async def guard_reply(call: ModelCall, next: Next) -> Any:
    return await next()


async def guard_arguments(call: ToolCall, next: Next) -> Any:
    return await next()


async def guard_result(call: ToolCall, next: Next) -> Any:
    return await next()


def prepare(settings: Settings, agents: Mapping[str, Agent]) -> None:
    pass
