"""What an agent's tests need: a model that follows a script, a running Stepwell, and replays of real runs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepwell.testing._deployment import Deployment
    from stepwell.testing._replay import Replay, replay
    from stepwell.testing._scripted import ScriptedChatModel, tool_call

__all__ = ["Deployment", "Replay", "ScriptedChatModel", "replay", "tool_call"]

# A test that only starts a Deployment should not wait for LangChain to load.
_MODULES = {
    "Deployment": "_deployment",
    "Replay": "_replay",
    "replay": "_replay",
    "ScriptedChatModel": "_scripted",
    "tool_call": "_scripted",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
