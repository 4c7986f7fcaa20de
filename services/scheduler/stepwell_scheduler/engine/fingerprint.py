"""Gives an agent its default version: a hash of its settings, and of all the project's source that it imports.

Imports are followed in the source, and not in `sys.modules`. So one inside a function counts before it has run, and
neither the order of imports nor the other agents have any effect.
"""

import ast
import codecs
import contextlib
import functools
import hashlib
import importlib.util
import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stepwell._config import AgentSettings, Settings

_ENVIRONMENT_FOLDERS = {"site-packages", "dist-packages"}
_IMPORTERS = {"import_module", "__import__"}
_PER_ENVIRONMENT: dict[str, Any] = {"version": True, "trace_content": True, "models": {"max_concurrency"}}


class _Source(NamedTuple):
    """Holds one file's hash, and the project's files that it imports."""

    digest: str
    imports: set[Path]


class Fingerprints:
    """Computes the versions of a project's agents, which have been imported, and reads each file once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        named = [(settings.root / path).resolve() for path in (".", *settings.import_paths, *settings.dependencies)]
        self._folders = [folder for one in named for folder in (one, one / "src") if folder.is_dir()]
        places = (agent.graph.rpartition(":")[0] for agent in settings.agents.values() if agent.graph)
        # A graph's file can import its neighbours, also from outside those folders.
        self._folders += [_import_root((settings.root / one).resolve()) for one in places if one.endswith(".py")]
        self._sources: dict[Path, _Source] = {}
        self._files_named = functools.cache(self._find_files)

    def version_of(self, agent: AgentSettings) -> str:
        """Defaults are left out, so that a release of Stepwell that adds a setting changes no version."""
        pending: list[Path] = []
        given = agent.model_dump(mode="json", exclude_defaults=True, exclude=_PER_ENVIRONMENT)
        if agent.kind:
            given["model"] = agent.model or self._settings.model
        workers = [self._settings.agents[name].description for name in agent.workers]
        described = [self._without_places("", given, pending), list(agent.guardrails), workers]
        found: set[Path] = set()
        while pending:
            if (path := pending.pop()) not in found:
                found.add(path)
                pending += self._read(path).imports
        files = sorted((path.name, self._read(path).digest) for path in found)
        return hashlib.sha256(json.dumps([described, files], sort_keys=True).encode()).hexdigest()[:8]

    def _without_places(self, key: str, value: Any, files: list[Path]) -> Any:
        """Replace each "file.py:name" among settings by its name, and add its file to the list."""
        if isinstance(value, dict):
            changed = {name: self._without_places(name, one, files) for name, one in value.items()}
            return {name: one for name, one in changed.items() if one != {} or name != "models"}
        if isinstance(value, list):
            return [self._without_places(key, one, files) for one in value]
        if isinstance(value, str):
            place, _, name = value.replace("\\", "/").rpartition(":")
            if key in ("model", "audit_model", "fallbacks", "embeddings", "graph", "function"):
                found = self._place(place, may_be_module=key in ("graph", "function"))
                files += found
                return name if found else value
        return value

    def _place(self, place: str, *, may_be_module: bool) -> list[Path]:
        if "\0" in place:
            return []  # Its import says what is wrong.
        if place.endswith(".py") or (may_be_module and "/" in place):
            if not (path := (self._settings.root / place).resolve()).is_file():
                return []
            packages = path.parents[: path.parents.index(_import_root(path))]
            return [path, *(package / "__init__.py" for package in packages)]
        # What the config names is the project's, wherever it is installed.
        return _files_of(place.split("."), _find_top(place.partition(".")[0])) if may_be_module and place else []

    def _read(self, path: Path) -> _Source:
        if path not in self._sources:
            code = b""
            with contextlib.suppress(OSError):  # Like a syntax error, this fails only an import of the file.
                code = b"\n".join(path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines())
            self._sources[path] = _Source(hashlib.sha256(code).hexdigest(), set(self._imports_of(path, code)))
        return self._sources[path]

    def _imports_of(self, path: Path, code: bytes) -> Iterator[Path]:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return  # It fails when it is imported, if it ever is.
        # Most of a tree is expressions, which import nothing in most files.
        for node in ast.walk(tree) if any(name.encode() in code for name in _IMPORTERS) else _statements(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from self._resolve(alias.name, path)
            elif isinstance(node, ast.ImportFrom):
                package = "." * node.level + (f"{node.module}." if node.module else "")
                for alias in node.names:
                    yield from self._resolve(package + alias.name, path)
            elif isinstance(node, ast.Call) and node.args and _called_name(node) in _IMPORTERS:
                yield from self._resolve(_name_in(node.args[0]), path)

    def _resolve(self, name: str, importer: Path) -> list[Path]:
        """Give the project's files that an import runs. A last part of `*` stands for each module of its package."""
        level, parts = len(name) - len(name.lstrip(".")), name.lstrip(".").split(".")
        if level:
            if level > len(importer.parents) or (parts == ["*"] and not importer.with_name("__init__.py").is_file()):
                return []
            return _files_of(["", *parts], [importer.parents[level - 1]])
        if parts[0] == "stepwell" or not parts[0].isidentifier():
            return []
        # What the config names may be installed with no copy in the project, and its own package still counts.
        return [path for path, top, is_ours in self._files_named(name) if is_ours or importer.is_relative_to(top)]

    def _find_files(self, name: str) -> list[tuple[Path, Path, bool]]:
        parts = name.split(".")
        return [
            (path, top, self._is_ours(path, top)) for top in _find_top(parts[0]) for path in _files_of(parts, [top])
        ]

    def _is_ours(self, path: Path, top: Path) -> bool:
        # A virtual environment, or Python itself, may be inside the project's folder.
        is_installed = top.stem in sys.stdlib_module_names or not _ENVIRONMENT_FOLDERS.isdisjoint(top.parts)
        if not is_installed and any(path.is_relative_to(folder) for folder in self._folders):
            return True
        # An installed copy of one of the project's packages.
        return any((folder / path.relative_to(top.parent)).is_file() for folder in self._folders)


def _import_root(path: Path) -> Path:
    return next(folder for folder in path.parents if not (folder / "__init__.py").is_file())


def _statements(tree: ast.AST) -> Iterator[ast.AST]:
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending += getattr(node, block, ())


def _called_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", "") or getattr(call.func, "id", "")


def _name_in(argument: ast.expr) -> str:
    """Give the name that `import_module` is called with. One that is computed may be any module of its package."""
    match argument:
        case ast.Constant(str(name)):
            return name
        case ast.JoinedStr([ast.Constant(str(start)), *_]) | ast.BinOp(ast.Constant(str(start))) if "." in start:
            return start[: start.rindex(".") + 1] + "*"
    return ".*"


def _find_top(name: str) -> list[Path]:
    """Give the file of a top-level module, or the folders of a package, without importing it."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.origin and spec.origin.endswith(".py") else [])
    return [Path(place).resolve() for place in places]


def _files_of(parts: Sequence[str], tops: Sequence[Path]) -> list[Path]:
    """Give the files along a dotted name, whose first part is at one of `tops`. Its end may be no module."""
    files: list[Path] = []
    for place in tops:
        for part in parts[1:]:
            files += [place, place / "__init__.py"]
            files += [*place.glob("*.py"), *place.glob("*/__init__.py")] if part == "*" else []
            is_package = (place / part / "__init__.py").is_file() or not (place / f"{part}.py").is_file()
            place = place / (part if is_package else f"{part}.py")
        files += [place, place / "__init__.py"]
    return [path for path in files if path.is_file() and path.suffix == ".py"]
