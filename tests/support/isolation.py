"""Puts back what loading a project, or starting a scheduler, changes in the test's own process."""

import contextlib
import logging
import os
import sys
import time
from types import FunctionType

import structlog

from stepwell._serving.logs import configure_logs

_OURS = ("stepwell", "tests", "chaos", "benchmarks")
_INSTRUMENTED = ("langchain", "langgraph", "asyncio", "concurrent")


@contextlib.contextmanager
def project_imports_undone():
    """Restores the environment and sys.path, and forgets the projects' modules, since projects reuse their names."""
    known, path, environment = set(sys.modules), list(sys.path), dict(os.environ)
    try:
        yield
    finally:
        # Only what has changed. Filling the environment anew moves it, which crashes a thread of gRPC's that reads it.
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment.items() - os.environ.items())
        sys.path[:] = path
        for name in sys.modules.keys() - known:
            if _is_of_a_project(name):
                del sys.modules[name]


def _is_of_a_project(name):
    if name.startswith(_OURS) or name.partition(".")[0] in sys.stdlib_module_names:
        return False
    attributes = getattr(sys.modules[name], "__dict__", {})
    place = str(attributes.get("__file__") or attributes.get("__path__") or "")
    return bool(place) and "-packages" not in place


@contextlib.contextmanager
def scheduler_globals_undone():
    """Restores the library functions that a scheduler wraps, and empties the globals that Stepwell's modules fill.

    Both are found by their kind and not by name, in the modules that are loaded on entry.
    """
    libraries = [os, *_modules(_INSTRUMENTED)]
    owners = {owner: dict(vars(owner)) for module in libraries for owner in _with_its_classes(module)}
    ours = [(module, *item) for module in _modules("stepwell") for item in vars(module).items()]
    unset = [(module, name) for module, name, value in ours if value is None]
    # A test's project may give a module another clock.
    imports = [
        (module, name, value)
        for module in _modules(("stepwell", *_INSTRUMENTED))
        for name, value in vars(module).items()
        if value is time
    ]
    empty = [value for _, _, value in ours if type(value) in (dict, list, set) and not value]
    try:
        yield
    finally:
        for owner, before in owners.items():
            for name, value in list(vars(owner).items()):
                if value is not before.get(name) and _is_a_wrapper(value):
                    setattr(owner, name, before[name]) if name in before else delattr(owner, name)
        for module, name in unset:
            setattr(module, name, None)
        for module, name, value in imports:
            setattr(module, name, value)
        for container in empty:
            container.clear()


def _with_its_classes(module):
    classes = (one for one in vars(module).values() if issubclass(type(one), type))
    return [module, *(one for one in classes if one.__module__ == module.__name__)]


def _is_a_wrapper(value):
    function = value.__func__ if type(value) in (staticmethod, classmethod) else value
    return type(function) is FunctionType and function.__globals__["__name__"].startswith("stepwell")


def _modules(prefixes):
    return [module for name, module in list(sys.modules.items()) if name.startswith(prefixes)]


@contextlib.contextmanager
def logging_to(file, settings):
    """Logs as a service does, but to a file, and beside pytest's own handlers."""
    root, config = logging.getLogger(), structlog.get_config()
    level, handlers, root.handlers = root.level, root.handlers, []
    with contextlib.redirect_stderr(file):
        configure_logs("in-process", settings)
    (own,) = root.handlers
    root.handlers += handlers
    try:
        yield
    finally:
        root.removeHandler(own)
        root.setLevel(level)
        structlog.configure(**config)
