"""Carries out a plan, each step as soon as its own dependencies are done."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Literal

from stepwell.agents._plans import Step

Status = Literal["done", "failed", "invalid", "skipped"]


class Outcome(Step):
    """Represents a step of a plan together with how it ended."""

    status: Status
    result: Any
    """The step's result if it is done, and otherwise the reason why it is not."""


Perform = Callable[[Step, dict[str, Outcome]], Coroutine[Any, Any, Outcome]]


def outcome(step: Step, status: Status, result: Any) -> Outcome:
    return {**step, "status": status, "result": result}


async def execute(plan: Sequence[Step], perform: Perform) -> list[Outcome]:
    """Run a plan's steps concurrently, and return their outcomes in order.

    `perform` gets a step and the outcomes of its dependencies. A step that needs an undone one is skipped.
    """
    tasks: dict[str, asyncio.Task[Outcome]] = {}

    async def follow(step: Step) -> Outcome:
        earlier = {id: await tasks[id] for id in step["depends_on"]}
        if undone := [id for id, one in earlier.items() if one["status"] != "done"]:
            return outcome(step, "skipped", f"it needs the result of step {undone[0]}")
        return await perform(step, earlier)

    tasks.update((step["id"], asyncio.create_task(follow(step))) for step in plan)
    # An interrupt in one branch must not cut off a write in another, so all of them end before it is raised.
    await asyncio.gather(*tasks.values(), return_exceptions=True)
    return [task.result() for task in tasks.values()]
