"""Starts other agents as child runs."""

from dataclasses import dataclass
from typing import Any, Protocol

from langchain_core.runnables import ensure_config

CONFIG_KEY = "__stepwell_children"
"""The key under which a run's config holds its scheduler's `ChildStarter`."""


@dataclass(frozen=True, slots=True)
class AgentResult:
    """Tells how a child run ended. `run_agent` and `arun_agent` return one."""

    run_id: str
    output: Any
    """The child's output as plain JSON values, or None if it did not succeed."""
    error: str | None = None
    """Why it failed, or that it was cancelled."""


class ChildStarter(Protocol):
    """Starts a child run and waits for it. The scheduler puts one in each run's config."""

    async def arun(self, agent: str, input: Any, key: str | None, context: Any) -> AgentResult: ...

    def run(self, agent: str, input: Any, key: str | None, context: Any) -> AgentResult: ...


async def arun_agent(agent: str, input: Any, *, key: str | None = None, context: Any = None) -> AgentResult:
    """Run an agent as a child of this run, in a session of its own, and wait for its end.

    When the calling task runs again, after a crash or a pause, it finds the same child. A call is known by its agent
    and its `key` or, without one, by its agent, input and context. A repeat of it in one task is another child.
    A child that fails or is cancelled is reported in `error`, not raised.
    """
    return await _starter().arun(agent, input, key, context)


def run_agent(agent: str, input: Any, *, key: str | None = None, context: Any = None) -> AgentResult:
    """Run an agent as a child of this run, and block until it ends. This is `arun_agent` for a sync node or tool."""
    return _starter().run(agent, input, key, context)


def _starter() -> ChildStarter:
    starter: ChildStarter | None = ensure_config()["configurable"].get(CONFIG_KEY)
    if starter is None:
        raise RuntimeError(
            "a child run can start only in a node, task or tool of a graph that Stepwell is running; "
            "serve this graph with `stepwell dev`"
        )
    return starter
