"""The effect of a tool that the config does not declare."""

import inspect
from typing import Any

from stepwell._config.tools import ToolPolicy
from stepwell_scheduler.calls.call import Effect

_DELEGATING = {"task", "write_todos", "compact_conversation"}
_FILE_READERS = {"ls", "read_file", "glob", "grep"}
_FILE_WRITERS = {"write_file", "edit_file", "delete"}


def preset_effect(tool: Any, policy: ToolPolicy) -> Effect:
    """`write`, except for the built-in tools of deepagents that only change graph state or start a sub-agent."""
    if policy.needs_gateway:
        return "write"
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if not (getattr(function, "__module__", None) or "").startswith(("deepagents.", "langchain.agents.middleware.")):
        return "write"
    if tool.name in _DELEGATING or tool.name in _FILE_READERS:
        return "local"
    if tool.name in _FILE_WRITERS and inspect.isfunction(function):
        middleware = inspect.getclosurevars(function).nonlocals.get("self")
        if type(getattr(middleware, "backend", None)).__name__ == "StateBackend":
            return "local"
    return "write"
