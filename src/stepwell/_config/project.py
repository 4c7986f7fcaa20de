"""Brings the user's project into a process: its environment, its import paths, and what the config names."""

import functools
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import structlog
from dotenv import load_dotenv

from stepwell._config.settings import Settings
from stepwell.errors import ConfigError

log = structlog.get_logger()

_SECRETS = {
    *(f"STEPWELL_{table}{key}" for table in ("AUTH", "AUTH__JWT", "WEBHOOKS") for key in ("", "__SECRET")),
    "STEPWELL_SECRETS_KEY",
    "STEPWELL_REDIS_URL",
    "STEPWELL_DATABASE_URL",
}


def enter_project(settings: Settings) -> None:
    """Load the project's environment, and put its folders on `sys.path`. This is safe to repeat.

    As on LangGraph's server, an installed package wins over a file of the `dependencies`.
    """
    load_env(settings)
    first, last = (
        [str((settings.root / path).resolve()) for path in paths]
        for paths in (settings.import_paths, settings.dependencies)
    )
    sys.path[:] = dict.fromkeys([*first, *sys.path, *last])


def load_env(settings: Settings) -> None:
    """Load the config's `env`.

    Call this before LangGraph is imported, which is when it reads its variables. It is safe to repeat.
    """
    before = set(os.environ)
    try:
        _add_variables(settings)
    except (ValueError, OSError) as error:
        raise ConfigError(
            f"env: cannot load it: {error}; a variable needs a name with no =, and a file must be readable UTF-8 text"
        ) from None
    for name in drop_secrets(os.environ.keys() - before):
        _warn_once("the config's `env` is read too late for this variable; export it instead", variable=name)


def drop_secrets(variables: Iterable[str]) -> list[str]:
    """Remove Stepwell's secrets among these variables from the environment, and return their names.

    Users' code runs here, and may log its environment or hand it to a program.
    """
    names = [one for one in variables if one.upper() in _SECRETS]
    for name in names:
        del os.environ[name]
    return names


def import_place(owner: str, name: str, root: Path) -> tuple[ModuleType, str]:
    """Import the module of "file.py:name" or "module:name", and return it with the name.

    `owner` says whose setting is wrong.
    """
    place, _, attribute = name.replace("\\", "/").rpartition(":")
    if not place or "\0" in place or not attribute.isidentifier():
        raise ConfigError(f'{owner}: write "file.py:name" or "module:name", not {name!r}')
    path = (root / place).resolve() if place.endswith(".py") or "/" in place else None
    if path and not path.is_file():
        raise ConfigError(f"{owner}: there is no file {path}; a path is relative to the config file")
    try:
        return _import_file(path, root) if path else importlib.import_module(place), attribute
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{owner}: cannot import {place}: {_describe(error, root)}") from None


@functools.cache
def _warn_once(text: str, **fields: str) -> None:
    log.warning(text, **fields)


def _add_variables(settings: Settings) -> None:
    """Add the config's variables to the environment. A variable that the process already has wins."""
    if isinstance(settings.env, dict):
        os.environ.update({name: value for name, value in settings.env.items() if name not in os.environ})
    elif settings.env is not None:
        path = settings.root / settings.env
        if not path.is_file():
            _warn_once("the env file does not exist", file=str(path))
        try:
            load_dotenv(path, encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except UnicodeEncodeError:
            raise ConfigError(f"{path} has a character that this locale cannot hold; set PYTHONUTF8=1") from None


def _import_file(path: Path, root: Path) -> ModuleType:
    """Import a file under the name that the user's own imports give it, since checkpoints store a class by its module's
    name.
    """
    top = path.parent
    while (top / "__init__.py").is_file():
        top = top.parent
    if str(top) not in sys.path:
        # Last, so that the file can import its neighbours, and none of them hides an installed package.
        sys.path.append(str(top))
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
    # A file that does not compile has no frame.
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(traceback.FrameSummary(error.filename, error.lineno, ""))
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(root) and frame.filename != __file__]
    where = f" at {os.path.relpath(own[-1].filename, root)}:{own[-1].lineno}" if own else ""
    fix = (
        "install it where Stepwell is installed"
        if isinstance(error, ModuleNotFoundError)
        else "fix that, and start again"
    )
    return f"{type(error).__name__}{where}: {' '.join(str(error).split())[:400]}; {fix}"
