"""Instruments an SDK's module once a project imports it. Each SDK takes about a second to import."""

import contextlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any


def on_import(name: str, instrument: Callable[[ModuleType], None]) -> None:
    """A release that lacks a name which `instrument` reads must still import, so it is left as it is from there on."""

    def if_possible(module: ModuleType) -> None:
        with contextlib.suppress(AttributeError):
            instrument(module)

    if name in sys.modules:
        if_possible(sys.modules[name])
    elif not any(isinstance(finder, _Finder) and finder.name == name for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(name, if_possible))


class _Finder(importlib.abc.MetaPathFinder):
    """Instruments one module once it has been run."""

    def __init__(self, name: str, instrument: Callable[[ModuleType], None]) -> None:
        self.name = name
        self._instrument = instrument

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if name != self.name or not (spec := importlib.machinery.PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            self._instrument(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
