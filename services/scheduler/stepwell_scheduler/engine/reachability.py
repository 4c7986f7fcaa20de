"""Follows a node's code to the objects that it can reach, without running it."""

import contextlib
import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable
from langgraph.pregel.protocol import PregelProtocol

from stepwell._tools.declaration import ToolDeclaration

OTHER_FRAMEWORKS = ("agents", "pydantic_ai")
"""The packages whose agents hold their tools in objects of their own."""
_SCALARS = (str, bytes, int, float, bool, type(None))


class Walker:
    """Visits each object once. It reads the project's own code, and of a library's only what that has captured."""

    def __init__(self, package: str, opaque: tuple[type, ...] = ()) -> None:
        """`package` is the project's, in case it is installed as libraries are."""
        self._opaque = {PregelProtocol, BaseLanguageModel, *opaque}
        self._package = package
        self._visited: dict[int, object] = {}

    def walk(self, start: object) -> Iterator[Any]:
        """It does not enter graphs, models, or instances of the opaque classes."""
        pending = [start]
        while pending:
            if type(value := pending.pop()) not in _SCALARS and id(value) not in self._visited:
                self._visited[id(value)] = value
                yield value
                pending += self._references(value)

    def is_own(self, value: object) -> bool:
        """Say whether a module, a function, a class or an instance is defined in the project."""
        name = module_of(value)
        package = name.partition(".")[0]
        if package == self._package:
            return True
        if not (module := sys.modules.get(name)) or package.startswith("stepwell"):
            return False
        place = str(vars(module).get("__file__") or vars(module).get("__path__") or "")
        return bool(place) and package not in sys.stdlib_module_names and "-packages" not in place

    def _references(self, value: Any) -> list[Any]:
        kind = type(value)
        if issubclass(kind, dict):
            return list(dict.values(value))
        if issubclass(kind, list | tuple | set | frozenset):
            return list(value)
        if kind is MethodType:
            return [value.__func__, value.__self__]
        if issubclass(kind, functools.partial):
            return [value.func, value.args, value.keywords]
        if kind is property:
            return [value.fget]
        if kind is FunctionType:
            return _captured(value) + (_named(value) if self.is_own(value) else [])
        if issubclass(kind, type):
            return [*vars(value).values(), *value.__bases__] if self.is_own(value) else []
        if issubclass(kind, ModuleType) or self._opaque & set(kind.__mro__):
            return []
        attributes = getattr(value, "__dict__", {}) if kind.__dictoffset__ else {}
        is_of_framework = module_of(value).partition(".")[0] in OTHER_FRAMEWORKS
        if issubclass(kind, Runnable | AgentMiddleware | ToolDeclaration) or is_of_framework or self.is_own(value):
            return [kind, *attributes.values()]
        # A decorated function, such as a @task or a cached one.
        return [attributes.get("__wrapped__"), value.__func__ if kind in (staticmethod, classmethod) else None]


def module_of(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(value.__name__)
    # A decorator gives its wrapper the `__module__` of what it wraps.
    if kind is FunctionType:
        return str(value.__globals__.get("__name__", ""))
    return str((value if issubclass(kind, type) else kind).__module__)


def words_in(function: FunctionType) -> set[str]:
    """Give the names, attributes, keywords and strings in a function and in those that it defines."""
    words: set[str] = set()
    for code in _code_of(function):
        constants = (one for some in code.co_consts for one in (some if isinstance(some, tuple) else [some]))
        words.update(code.co_names, (one for one in constants if isinstance(one, str)))
    return words


def _code_of(function: FunctionType) -> list[CodeType]:
    codes = [function.__code__]
    for code in codes:
        codes.extend(one for one in code.co_consts if inspect.iscode(one))
    return codes


def _captured(function: FunctionType) -> list[Any]:
    values: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            values.append(cell.cell_contents)
    return values


def _named(function: FunctionType) -> list[Any]:
    """Give the globals that a function names and the modules that it imports, with their members that it names."""
    names = {name for code in _code_of(function) for name in code.co_names}
    values = [function.__globals__.get(name) for name in sorted(names)] + list(_imports(function))
    entered: set[int] = set()
    for value in values:
        if issubclass(type(value), ModuleType) and id(value) not in entered:
            entered.add(id(value))
            values.extend(vars(value).get(name) for name in sorted(names))
    return values


def _imports(function: FunctionType) -> Iterator[ModuleType]:
    for code in _code_of(function):
        steps = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                # An import that fails here fails in a run too, and so brings no tool.
                with contextlib.suppress(Exception):
                    yield __import__(step.argval, function.__globals__, None, members.argval, level.argval)
