"""Imports the user's own objects that the config names."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from stepwell.errors import ConfigError


def import_object(owner: str, name: str, root: Path) -> tuple[ModuleType, Any]:
    """`owner` says, in an error, whose setting is wrong."""
    place, _, attribute = name.replace("\\", "/").rpartition(":")
    if not place or not attribute.isidentifier():
        raise ConfigError(f'{owner}: write "file.py:name" or "module:name", not {name!r}')
    path = (root / place).resolve() if place.endswith(".py") or "/" in place else None
    if path and not path.is_file():
        raise ConfigError(f"{owner}: there is no file {path}; a path is relative to the config file")
    try:
        module = _import_file(path, root) if path else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{owner}: cannot import {place}: {_describe(error, root)}") from None
    if not hasattr(module, attribute):
        graphs = ", ".join(key for key, value in vars(module).items() if isinstance(value, Pregel | StateGraph))
        raise ConfigError(f"{owner}: {place} has no {attribute!r}" + (f"; its graphs are: {graphs}" if graphs else ""))
    return module, getattr(module, attribute)


def load_model(owner: str, name: str, root: Path) -> BaseChatModel:
    """A name for `init_chat_model`, or "file.py:name" of a chat model."""
    try:
        model = import_object(owner, name, root)[1] if ".py:" in name else init_chat_model(name)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{owner}: cannot make the model {name!r}: {' '.join(str(error).split())[:400]}") from None
    if not isinstance(model, BaseChatModel):
        raise ConfigError(f"{owner}: {name} gives a {type(model).__name__}; name a LangChain chat model")
    return model


def _import_file(path: Path, root: Path) -> ModuleType:
    """Under the name that the user's own imports give it, since checkpoints store a class by its module's name."""
    top = path.parent
    while (top / "__init__.py").is_file():
        top = top.parent
    if str(top) not in sys.path:
        sys.path.insert(0, str(top))
    name = ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
    outermost = importlib.util.find_spec(name.partition(".")[0])
    if outermost and outermost.origin and Path(outermost.origin) in (path, top / outermost.name / "__init__.py"):
        return importlib.import_module(name)
    # Another module has that name, such as a graph.py in the next folder.
    name = re.sub(r"\W", "_", os.path.relpath(path, root))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("it is not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _describe(error: BaseException, root: Path) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(root) and frame.filename != __file__]
    where = f" at {os.path.relpath(own[-1].filename, root)}:{own[-1].lineno}" if own else ""
    fix = (
        "install it where Stepwell is installed"
        if isinstance(error, ModuleNotFoundError)
        else "fix that, and start again"
    )
    return f"{type(error).__name__}{where}: {' '.join(str(error).split())[:400]}; {fix}"
