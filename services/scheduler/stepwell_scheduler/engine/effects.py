"""The effect of a tool that the config does not declare."""

import ast
import functools
import inspect
import os
import sys
import textwrap
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from stepwell._config.tools import ToolPolicy
from stepwell._tools.declaration import ToolDeclaration
from stepwell_scheduler.calls.tool_call import Effect
from stepwell_scheduler.engine.reachability import Walker, module_of
from stepwell_scheduler.imports import loaded_class

_DELEGATING = {"task", "write_todos", "compact_conversation"}
_FILE_READERS = {"ls", "read_file", "glob", "grep"}
_FILE_WRITERS = {"write_file", "edit_file", "delete"}
_HARMLESS_PACKAGES = {
    *("langchain", "langchain_core", "langgraph", "langsmith", "deepagents", "stepwell"),
    *("pydantic", "pydantic_core", "typing_extensions", "structlog", "loguru", "opentelemetry"),
}
_REMOTE = ("langgraph.pregel.remote", "langsmith", "stepwell._client")
"""The parts of those packages that reach other processes."""
_TRACING = ("langsmith.run_helpers", "langsmith.run_trees", "langsmith.schemas", "langsmith.utils")
"""What `@traceable` brings, which only reports on the code that it wraps."""
_STANDARD_IO = {
    *("socket", "ssl", "http", "urllib", "smtplib", "ftplib", "imaplib", "xmlrpc", "sqlite3", "_sqlite3", "dbm"),
    *("shelve", "subprocess", "multiprocessing", "shutil", "tempfile", "ctypes", "importlib", "queue"),
    *("io", "_io", "os", "posix", "nt"),
}
_HARMLESS_METHODS = {
    *dir(str),
    *("invoke", "ainvoke", "stream", "astream", "batch", "abatch", "astream_events", "with_config", "with_retry"),
    *("bind_tools", "with_structured_output", "format_messages", "from_messages", "from_template", "text", "compile"),
    *("add_node", "add_edge", "add_conditional_edges", "add_sequence", "model_dump", "model_dump_json", "model_copy"),
    *("get", "items", "keys", "values", "append", "extend", "copy", "sort", "dumps", "loads", "gather", "sleep"),
    *("wait_for", "result", "debug", "info", "warning", "error", "exception", "now", "isoformat", "uuid4", "getenv"),
}
_ACTING_BUILTINS = {"open", "exec", "eval", "__import__", "setattr", "getattr"}


def preset_effect(tool: Any, policy: ToolPolicy) -> Effect:
    """Give `write`, unless the tool's function declares another, or it is one of deepagents' built-in tools that only
    change graph state or start a sub-agent.
    """
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if declared := ToolDeclaration.of(function):
        return declared.effect
    if policy.needs_gateway:
        return "write"
    if not (getattr(function, "__module__", None) or "").startswith(("deepagents.", "langchain.agents.middleware.")):
        return "write"
    if tool.name in _DELEGATING or tool.name in _FILE_READERS:
        return "local"
    if tool.name in _FILE_WRITERS and inspect.isfunction(function):
        middleware = inspect.getclosurevars(function).nonlocals.get("self")
        # The class itself, since a subclass may write somewhere else too.
        if type(getattr(middleware, "backend", None)) is loaded_class("deepagents.backends.state", "StateBackend"):
            return "local"
    return "write"


def only_delegates(tool: BaseTool) -> bool:
    """Say whether a tool's code shows no way to take effect but through graphs, models and other tools.

    Any other library counts as a way, as do the standard library's I/O and each call that is not known to be harmless.
    """
    functions = [one for name in ("func", "coroutine") if (one := getattr(tool, name, None))] or [type(tool)]
    package = module_of(functions[0]).partition(".")[0]
    walker = Walker("" if package in _HARMLESS_PACKAGES else package, opaque=(BaseTool,))
    parts = functions if hasattr(tool, "func") else [*functions, vars(tool)]
    return not any(_may_act(walker, value) for value in walker.walk(parts))


def _may_act(walker: Walker, value: Any) -> bool:
    if {Pregel, BaseTool, BaseLanguageModel} & set((value if issubclass(type(value), type) else type(value)).__mro__):
        return False
    if type(value) is FunctionType and walker.is_own(value):
        return _calls_the_unknown(value.__code__)
    if walker.is_own(value) or any(value is one for one in (os, os.environ, os.getenv)):
        return False
    module = (type(value) is BuiltinFunctionType and value.__module__) or module_of(value)
    package = module.partition(".")[0]
    if package in _HARMLESS_PACKAGES:
        return module.startswith(_REMOTE) and module not in _TRACING
    return package in _STANDARD_IO or package not in sys.stdlib_module_names


@functools.lru_cache(maxsize=4096)
def _calls_the_unknown(code: CodeType) -> bool:
    """A global is followed to what it names. What an argument or a local variable holds cannot be known."""
    try:
        tree = ast.parse(f"if True:\n{textwrap.indent(inspect.getsource(code), ' ')}")
    except (OSError, SyntaxError):
        return True
    nodes = list(ast.walk(tree))
    variables = {one.arg for one in nodes if isinstance(one, ast.arg)}
    variables |= {one.id for one in nodes if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
    for node in nodes:
        match node:
            case ast.Call(func=ast.Attribute(attr=name)) if name in _HARMLESS_METHODS:
                continue
            case ast.Call(func=ast.Name(id=name)) if name not in variables | _ACTING_BUILTINS:
                continue
            case ast.Call():
                return True
    return False
