"""Imports the user's own objects that the config names."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from stepwell._config.project import import_place
from stepwell.errors import ConfigError


def import_object(owner: str, name: str, root: Path) -> tuple[ModuleType, Any]:
    """`owner` says, in an error, whose setting is wrong."""
    module, attribute = import_place(owner, name, root)
    if not hasattr(module, attribute):
        graphs = ", ".join(key for key, value in vars(module).items() if isinstance(value, Pregel | StateGraph))
        raise ConfigError(
            f"{owner}: {name.rpartition(':')[0]} has no {attribute!r}"
            + (f"; its graphs are: {graphs}" if graphs else "")
        )
    return module, getattr(module, attribute)


def load_model(owner: str, name: str, root: Path) -> BaseChatModel:
    """Make a chat model from a name for `init_chat_model`, or import one by "file.py:name"."""
    try:
        model = import_object(owner, name, root)[1] if ".py:" in name else init_chat_model(name)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{owner}: cannot make the model {name!r}: {' '.join(str(error).split())[:400]}") from None
    if not isinstance(model, BaseChatModel):
        raise ConfigError(f"{owner}: {name} gives a {type(model).__name__}; name a LangChain chat model")
    return model


def loaded_class(module: str, name: str) -> type | None:
    """Give a class of an optional package, without importing that. One that is not loaded has no instances."""
    return getattr(sys.modules.get(module), name, None)
